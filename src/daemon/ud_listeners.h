/*
 * The CM identifiers that take one listener's requests for datagrams: one for each address, never a
 * wildcard. The kernel would spread a wildcard to iWARP devices, where every port space is TCP; it
 * would collide there with our own RC listener, and a device that came later would lose its CM.
 */
#pragma once

#include "daemon/config.h"
#include "rdma/cm.h"

/* Zeroed, it is empty. */
struct ud_listeners {
	struct rdma_cm_id **ids;
	size_t count;
};

/* Makes the set match the host's addresses. Those without InfiniBand or RoCE are no error. */
int ud_listeners_update(struct ud_listeners *set, const struct listen_config *config,
			struct cm_channel *channel, void *context);

/* Closes those on one device, or with NULL all of them. */
void ud_listeners_close(struct ud_listeners *set, const struct ibv_context *verbs);
