#include "client/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/macro.h"

void progress_init(struct progress *progress, bool wanted)
{
	*progress = (struct progress){ .enabled = wanted && isatty(STDERR_FILENO) };
}

void progress_draw(struct progress *progress, double fraction, const char *label)
{
	static const char bar[] = "##############################";
	const int width = (int)sizeof(bar) - 1;
	const double done = CLAMP(fraction, 0, 1);

	if (!progress->enabled)
		return;
	fprintf(stderr, "\r[%-*.*s] %3.0f%% %.40s\033[K", width, (int)(done * width), bar,
		done * 100, label);
	progress->drawn = true;
}

void progress_clear(struct progress *progress)
{
	if (progress->drawn)
		fputs("\r\033[K", stderr);
	progress->drawn = false;
}
