/*
 * The ud mode. One connection object stands for a port's UD queue pair and serves every peer. All
 * that it keeps of them is a cache of address handles.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "echo/internal.h"

enum {
	CACHE_SIZE = 1024,
	MTU_MAX = 4096
};

/* A handle must outlive the sends that name it, so each holds a reference, as the cache does. */
struct way_back {
	struct datagram_source source;
	struct ibv_ah *ah;
	uint32_t references;
};

struct cache {
	struct way_back *ways[CACHE_SIZE];
};

static void drop(struct way_back *way)
{
	if (!way || --way->references)
		return;
	ibv_destroy_ah(way->ah);
	free(way);
}

static struct way_back *make_way(const struct conn *conn, const struct datagram_source *source,
				 struct buffer *buffer, struct ibv_wc wc)
{
	struct ibv_pd *pd = conn->lane->home.pd;
	struct endpoint remote = { .fabric = conn->local.fabric, .lid = source->lid };
	struct ibv_ah_attr vector;
	struct way_back *way;

	memcpy(remote.gid, source->gid, sizeof(remote.gid));
	if (!policy_allows_gid(conn->lane->responder->policy, &remote) ||
	    (fabric_is_roce(remote.fabric) && !path_is_unicast(&remote)) ||
	    ibv_init_ah_from_wc(pd->context, conn->local.port, &wc,
				(struct ibv_grh *)(void *)buffer->data, &vector))
		return NULL;
	/* What is left of the request's hop limit may not be enough to get back. */
	vector.grh.hop_limit = UINT8_MAX;
	vector.grh.traffic_class = source->tos;
	way = calloc(1, sizeof(*way));
	if (!way)
		return NULL;
	*way = (struct way_back){ *source, ibv_create_ah(pd, &vector), 1 };
	if (way->ah)
		return way;
	free(way);
	return NULL;
}

static struct way_back *find_way(const struct conn *conn, struct buffer *buffer,
				 const struct ibv_wc *wc)
{
	const struct datagram_source source =
		path_datagram_source(wc, buffer->data, conn->local.fabric != FABRIC_IB);
	struct cache *cache = conn->mode_state;
	uint32_t hash = source.lid + 61U * source.tos;
	struct way_back **slot;

	for (size_t i = 0; i < sizeof(source.gid); i++)
		hash = hash * 257 + source.gid[i];
	slot = &cache->ways[hash % CACHE_SIZE];
	if (!*slot || memcmp(&(*slot)->source, &source, sizeof(source)) != 0) {
		struct way_back *way = make_way(conn, &source, buffer, *wc);

		if (!way)
			return NULL;
		drop(*slot);
		*slot = way;
	}
	return *slot;
}

static enum reason datagram_receive(struct conn *conn, struct buffer *buffer,
				    const struct ibv_wc *wc)
{
	struct responder *responder = conn->lane->responder;
	const uint32_t length = wc->byte_len - GRH_SIZE;
	/* Never answering a reply is what keeps two daemons from echoing each other. */
	const bool is_request =
		(wc->wc_flags & IBV_WC_WITH_IMM) && !(be32toh(wc->imm_data) & UD_REPLY);
	struct way_back *way = is_request && length <= MIN(responder->policy->message, MTU_MAX)
				       ? find_way(conn, buffer, wc)
				       : NULL;

	if (!way) {
		responder->counters.datagrams_dropped++;
		pool_return(buffer);
		return REASON_OK;
	}
	way->references++;
	buffer->attachment = way;
	reply_with(buffer, IBV_WR_SEND_WITH_IMM, length);
	buffer->send_sge.addr = (uintptr_t)buffer->data + GRH_SIZE;
	buffer->send.imm_data = wc->imm_data | htobe32(UD_REPLY);
	buffer->send.wr.ud.ah = way->ah;
	buffer->send.wr.ud.remote_qpn = wc->src_qp;
	buffer->send.wr.ud.remote_qkey = RDMA_UDP_QKEY;
	queue_push(&conn->backlog, buffer);
	conn->echoes++;
	conn->bytes += length;
	return REASON_OK;
}

static void datagram_sent(struct conn *conn, struct buffer *buffer)
{
	drop(buffer->attachment);
	pool_return(buffer);
}

static enum reason datagram_open(struct conn *conn, struct fault *fault)
{
	conn->mode_state = calloc(1, sizeof(struct cache));
	conn->window = conn->allowance = conn->pool->count;
	return conn->mode_state ? REASON_OK
				: fault_errno(fault, -ENOMEM, "allocate the address cache");
}

/* A handle holds our GID, the neighbour's MAC address and the allow list's verdict: all change. */
static void datagram_refresh(struct conn *conn)
{
	struct cache *cache = conn->mode_state;

	for (size_t i = 0; cache && i < CACHE_SIZE; i++) {
		drop(cache->ways[i]);
		cache->ways[i] = NULL;
	}
}

/* One unreachable peer fails the QP. The others know its number and key, so both stay. */
static enum reason datagram_restart(struct conn *conn, struct fault *fault)
{
	int error;

	datagram_refresh(conn);
	if (qp_to_init(conn->lane->home.device, conn->qp, &conn->local, conn->qkey, fault))
		return fault->reason;
	conn->pool->qp = conn->qp;
	pool_post(conn->pool);
	error = qp_start_datagrams(conn->qp);
	return error ? fault_errno(fault, error, "restart the datagram queue pair") : REASON_OK;
}

static void datagram_close(struct conn *conn)
{
	datagram_refresh(conn);
	free(conn->mode_state);
}

const struct echo_mode datagram_mode = {
	.request_size = GRH_SIZE + MTU_MAX,
	.open = datagram_open,
	.receive = datagram_receive,
	.sent = datagram_sent,
	.refresh = datagram_refresh,
	.restart = datagram_restart,
	.close = datagram_close,
};
