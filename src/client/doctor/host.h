/* Gathers what can be known of this host without sending a packet. */
#pragma once

#include "client/doctor/facts.h"
#include "client/runtime.h"

/* Returns 0 or a negative errno. The caller frees host->places either way. */
int host_gather(const struct runtime *runtime, struct host_facts *host);
