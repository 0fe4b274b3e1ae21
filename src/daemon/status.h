/* The answer to `status`: listeners, devices, counters and memory. */
#pragma once

#include "daemon/daemon.h"

void status_put(struct daemon *daemon, struct json_object *answer);

/* 0 if it cannot be read. */
uint64_t status_resident_bytes(void);
