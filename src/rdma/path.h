/*
 * The decisions that differ between InfiniBand, RoCE and iWARP. All are pure functions, so the
 * transports that the lab lacks are tested on written-out attributes.
 */
#pragma once

#include <infiniband/verbs.h>

#include "proto/reason.h"
#include "proto/wire.h"

struct device;

/* A P_Key is a partition and a membership bit. */
enum {
	PKEY_PARTITION = 0x7fff,
	PKEY_FULL_MEMBER = 0x8000,
	PKEY_DEFAULT = 0xffff
};

/* One GID of one local port. A port with no GID has one place, with GID_INDEX_ANY. */
struct place {
	struct device *device;
	struct endpoint endpoint;
	enum ibv_port_state state;
	uint32_t ifindex; /* of the GID's network interface, or 0 */
	bool cm_failed;	  /* the port is active, and only queue pairs connected by hand work */
};

struct wish {
	struct pin pin;
	union addr address;	     /* prefer the GID that is this address, if set */
	const struct endpoint *peer; /* the other end, if known */
};

/* Whether packets from this GID can cross a router, or an InfiniBand subnet by LID. */
bool path_routable(const struct endpoint *endpoint);

/* Whether two ends can talk at all: one transport, and on RoCE v2 one family and scope. */
bool path_compatible(const struct endpoint *a, const struct endpoint *b);

/* Whether two P_Keys name one partition with at least one full member. */
bool path_pkeys_match(uint16_t a, uint16_t b);

/* The best active place for a queue pair connected by hand; NULL with `fault` set if none. */
const struct place *path_choose(const struct place *places, size_t count, const struct wish *wish,
				struct fault *fault);

struct ibv_ah_attr path_address_vector(const struct endpoint *local, const struct endpoint *remote,
				       uint8_t sl);

/* Whether a queue pair may be aimed at `remote`: one port, not a group and not nothing. */
bool path_is_unicast(const struct endpoint *remote);

/* Access flags for memory that an RDMA READ fills: iWARP delivers the data as a remote write. */
unsigned int path_read_sink_access(enum ibv_transport_type transport);

/* Whether the accepting side may post a send before it has received: not under iWARP's MPA. */
bool path_responder_may_send_first(enum ibv_transport_type transport);

/* Whether a sender waits for a missing receive. On iWARP the connection dies instead. */
bool path_has_rnr_retry(enum ibv_transport_type transport);

enum fabric path_fabric(enum ibv_transport_type transport, uint8_t link_layer, uint32_t gid_type);
uint16_t path_mtu_bytes(enum ibv_mtu mtu);
enum ibv_mtu path_mtu_enum(uint16_t bytes);

/* The sender of a datagram. Equal bytes mean that one address handle serves both. */
struct datagram_source {
	uint8_t gid[16];
	uint8_t to_gid[16];
	uint16_t lid;
	uint8_t sl;
	uint8_t path_bits;
	uint8_t tos;
	uint8_t next_header;
};

/* From a UD receive's completion and the first GRH_SIZE bytes of its buffer. */
struct datagram_source path_datagram_source(const struct ibv_wc *wc, const uint8_t *grh,
					    bool ethernet);
