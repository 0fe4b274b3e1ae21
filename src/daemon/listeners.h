/* The configured listeners. One that cannot bind yet, or no longer, waits and is tried again. */
#pragma once

#include "daemon/daemon.h"

struct listeners *listeners_new(struct daemon *daemon);
void listeners_free(struct listeners *listeners);

/*
 * Makes them those of `config`, leaving alone the ones that stay; on failure none has changed.
 * At start-up an address may still be missing. In a reload that is an error.
 */
enum reason listeners_configure(struct listeners *listeners, const struct config *config,
				struct fault *fault);

/* Binds what waits, and unbinds what has lost its address. Returns whether all is settled. */
bool listeners_repair(struct listeners *listeners);
void listeners_leave_device(struct listeners *listeners, const struct device *device);

/* Why the config's listener number `index` is not listening, or NULL. */
const char *listeners_trouble(const struct listeners *listeners, size_t index);
