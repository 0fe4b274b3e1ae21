/* Values that the kernel keeps in /sys and /proc/sys, the ports' error counters among them. */
#pragma once

#include "client/doctor/facts.h"

/* The first line of the file that `format` names; "" if it cannot be read. Returns `text`. */
PRINTF(3, 4) char *sysfs_text(char *text, size_t size, const char *format, ...);

/* net.ipv4.conf.INTERFACE.NAME as it takes effect: the higher of its own and that of "all". */
uint8_t sysfs_ipv4_setting(const char *interface, const char *name);

void counters_read(const struct endpoint *port, struct counters *counters);
/* How far each has risen since `before` was read. */
void counters_since(const struct endpoint *port, const struct counters *before,
		    struct counters *risen);
uint64_t counters_resends(const struct counters *counters);
