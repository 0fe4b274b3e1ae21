#include <stdio.h>

#include "client/commands.h"
#include "client/report.h"

int mesh_main(int argc, char **argv)
{
	fputs("rdmaecho: mesh is not built yet\n", stderr);
	return EXIT_LOCAL;
}
