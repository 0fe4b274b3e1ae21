#include <stdio.h>

#include "client/commands.h"
#include "client/report.h"

int doctor_main(int argc, char **argv)
{
	fputs("rdmaecho: doctor is not built yet\n", stderr);
	return EXIT_LOCAL;
}
