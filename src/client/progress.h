/* A progress bar on standard error, drawn only if that is a terminal. */
#pragma once

#include <stdbool.h>

struct progress {
	bool enabled;
	bool drawn;
};

void progress_init(struct progress *progress, bool wanted);

/* `fraction` is from 0 to 1. */
void progress_draw(struct progress *progress, double fraction, const char *label);

/* Call before printing anything else. */
void progress_clear(struct progress *progress);
