/* Whether IP reaches a host, without a raw socket: any answer to a TCP connect shows it. */
#pragma once

#include "client/doctor/facts.h"

/* Zeroed, it is not running. */
struct knocker {
	struct event *event;
	enum knock *result;
};

/* `*result` is KNOCK_SILENT until the loop finds otherwise. Nothing is sent on the connection. */
void knock_start(struct knocker *knocker, struct event_base *base, const union addr *to,
		 const union addr *from, enum knock *result);
void knock_stop(struct knocker *knocker);
