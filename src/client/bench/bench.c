#include <stdio.h>

#include "client/commands.h"
#include "client/report.h"

int bench_main(int argc, char **argv)
{
	fputs("rdmaecho: bench is not built yet\n", stderr);
	return EXIT_LOCAL;
}
