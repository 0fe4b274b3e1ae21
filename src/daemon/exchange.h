/*
 * A listener with protocol = "tcp": it reads a client's queue pair details from a TCP socket,
 * chooses the local end, and hands both to the daemon as a request.
 */
#pragma once

#include "daemon/daemon.h"

struct exchange;

int exchange_new(struct daemon *daemon, const struct listen_config *config,
		 struct exchange **exchange);
void exchange_free(struct exchange *exchange);
