#include <stdio.h>

#include "client/commands.h"
#include "client/report.h"

int selftest_main(int argc, char **argv)
{
	fputs("rdmaecho: selftest is not built yet\n", stderr);
	return EXIT_LOCAL;
}
