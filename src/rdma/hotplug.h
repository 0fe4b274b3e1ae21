/* Tells when the kernel adds or removes an RDMA device or an IP address. It says no more than that.
 */
#pragma once

#include <event2/event.h>

struct hotplug;

int hotplug_new(struct event_base *base, void (*changed)(void *owner), void *owner,
		struct hotplug **hotplug);
void hotplug_free(struct hotplug *hotplug);
