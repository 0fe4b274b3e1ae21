/* The client's commands. Each gets the words from its own name on, and returns the exit status. */
#pragma once

int ping_main(int argc, char **argv);
