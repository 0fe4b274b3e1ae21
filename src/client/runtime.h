/* What a command needs in order to probe: a loop, the devices, a prober, and Ctrl-C. */
#pragma once

#include "probe/probe.h"

struct runtime {
	struct event_base *base;
	struct devices *devices;
	struct prober *prober;
	struct event *signals[2];
};

/*
 * `interrupted` runs on SIGINT and SIGTERM. `precise` timers cost a system call for each turn of
 * the loop; the others are good to a few milliseconds. Call runtime_close() even if this fails.
 */
enum reason runtime_open(struct runtime *runtime, bool precise, event_callback_fn interrupted,
			 void *owner, struct fault *fault);
void runtime_close(struct runtime *runtime);
