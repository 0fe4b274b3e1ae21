/*
 * One echo: echo_completions() finds the connection, its mode turns the buffer that received into
 * a reply, post_replies() sends the batch's replies as one chain, and the buffer goes back to the
 * receive queue, at once if the reply went inline and else when the send completes.
 */
#include <endian.h>

#include "echo/internal.h"

enum {
	POSTED_SHIFT = 32,     /* a send's wr_id holds its number above its tag */
	ALWAYS_SIGNAL = 16384, /* from this size a buffer is worth more than a completion */
};

static enum reason receive_send(struct conn *conn, struct buffer *buffer, const struct ibv_wc *wc)
{
	reply_with(buffer, wc->wc_flags & IBV_WC_WITH_IMM ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
		   wc->byte_len, conn->inline_size);
	buffer->send.imm_data = wc->imm_data;
	queue_push(&conn->backlog, buffer);
	conn->echoes++;
	conn->bytes += wc->byte_len;
	return wc->byte_len > conn->size ? REASON_TOO_LARGE : REASON_OK;
}

static enum reason receive_write(struct conn *conn, struct buffer *buffer, const struct ibv_wc *wc)
{
	reply_with(buffer, IBV_WR_RDMA_WRITE_WITH_IMM, wc->byte_len, conn->inline_size);
	buffer->send.imm_data = htobe32((uint32_t)conn->echoes++);
	buffer->send.wr.rdma.remote_addr = ring_advance(conn);
	buffer->send.wr.rdma.rkey = conn->ring.rkey;
	queue_push(&conn->backlog, buffer);
	conn->bytes += wc->byte_len;
	return wc->byte_len > conn->size ? REASON_TOO_LARGE : REASON_OK;
}

static const struct echo_mode send_mode = { .receive = receive_send };
static const struct echo_mode write_mode = { .receive = receive_write };

const struct echo_mode *const echo_modes[MODE_COUNT] = {
	[MODE_PLAIN] = &send_mode, [MODE_SEND] = &send_mode,   [MODE_WRITE] = &write_mode,
	[MODE_READ] = &read_mode,  [MODE_UD] = &datagram_mode, [MODE_RPING] = &rping_mode,
};

void echo_release(struct conn *conn, struct buffer *buffer)
{
	if (conn->mode->sent)
		conn->mode->sent(conn, buffer);
	else
		pool_return(buffer);
}

/* Cuts off as much of the backlog as there is room for, and decides what to signal. */
static struct ibv_send_wr *take_chain(struct conn *conn)
{
	struct ibv_send_wr *const first = conn->backlog.head, *last = NULL;
	const uint32_t limit = conn->completed + conn->send_depth;
	uint32_t posted = conn->posted, held = conn->sending.count;

	for (struct ibv_send_wr *wr = first; wr && posted != limit; last = wr, wr = wr->next) {
		if (!(wr->send_flags & IBV_SEND_INLINE)) {
			if (held == conn->window)
				break;
			held++;
			if (wr->sg_list->length >= ALWAYS_SIGNAL)
				wr->send_flags |= IBV_SEND_SIGNALED;
		}
		wr->wr_id = (uint64_t)++posted << POSTED_SHIFT | WR_SEND;
	}
	if (!last)
		return NULL;
	/* Only a later completion frees an unsignalled send: none may be left holding a buffer. */
	if (held > conn->sending.count || posted - conn->signalled >= conn->send_depth / 2) {
		last->send_flags |= IBV_SEND_SIGNALED;
		conn->signalled = posted;
	}
	conn->backlog.count -= posted - conn->posted;
	conn->posted = posted;
	conn->backlog.head = last->next;
	if (!last->next)
		conn->backlog.tail = &conn->backlog.head;
	last->next = NULL;
	return first;
}

static void post_replies(struct conn *conn)
{
	struct ibv_send_wr *chain = take_chain(conn), *bad, *next;
	const int error = chain ? ibv_post_send(conn->qp, chain, &bad) : 0;

	for (struct ibv_send_wr *wr = chain; wr; wr = next) {
		next = wr->next;
		/* Only modes without a `sent` of their own reply inline. */
		if (wr->send_flags & IBV_SEND_INLINE)
			pool_return((struct buffer *)wr);
		else
			queue_push(&conn->sending, (struct buffer *)wr);
	}
	if (unlikely(error))
		conn_fail(conn, REASON_TRANSPORT);
	else if (unlikely(conn->backlog.count > conn->allowance))
		conn_close(conn, REASON_OVER_CREDIT);
}

static void on_sent(struct conn *conn, uint64_t wr_id)
{
	conn->completed = (uint32_t)(wr_id >> POSTED_SHIFT);
	while (conn->sending.head &&
	       (int32_t)(conn->completed - (uint32_t)(conn->sending.head->wr_id >> POSTED_SHIFT)) >=
		       0)
		echo_release(conn, queue_pop(&conn->sending));
}

static struct buffer *buffer_of(const struct ibv_wc *wc)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): a wr_id is how verbs carries a pointer. */
	return (struct buffer *)(uintptr_t)wc->wr_id;
}

/* All but a good completion on a live connection. Returns whether to handle it as one after all. */
static bool on_unusual(struct conn *conn, const struct ibv_wc *wc)
{
	if (conn && wc->status != IBV_WC_SUCCESS) {
		conn_fail(conn, wc->status == IBV_WC_WR_FLUSH_ERR ? REASON_TRANSPORT
								  : cq_status_reason(wc->status));
	} else if (conn && conn->state == CONN_CONNECTING && conn->id) {
		/* The first request overtook the CM's last message, or that was lost. */
		rdma_notify(conn->id, IBV_EVENT_COMM_EST);
		conn_established(conn);
		return true;
	}
	if (!(wc->wr_id & WR_SEND)) {
		pool_return(buffer_of(wc));
		pool_post(buffer_of(wc)->slab->pool);
	}
	return false;
}

static void on_received(struct conn *conn, const struct ibv_wc *wc)
{
	enum reason reason = REASON_PROTOCOL;

	/* An empty RDMA write needs no rkey, and with an immediate it takes a receive. */
	if (unlikely(wc->opcode != IBV_WC_RECV))
		pool_return(buffer_of(wc));
	else
		reason = conn->mode->receive(conn, buffer_of(wc), wc);
	if (unlikely(reason))
		conn_close(conn, reason);
}

void echo_completions(void *owner, const struct ibv_wc *wc, int count)
{
	const struct lane *lane = owner;
	struct conn *touched[CQ_BATCH], *conn = NULL;
	size_t touched_count = 0;

	for (const struct ibv_wc *end = wc + count; wc < end; wc++) {
		if (!conn || conn->qp_num != wc->qp_num) {
			conn = lane_find(lane, wc->qp_num);
			if (conn && !conn->touched) {
				conn->touched = true;
				touched[touched_count++] = conn;
			}
		}
		if (unlikely(!conn || conn->state != CONN_LIVE || wc->status != IBV_WC_SUCCESS) &&
		    !on_unusual(conn, wc))
			continue;
		if (wc->wr_id & WR_SEND)
			on_sent(conn, wc->wr_id);
		else
			on_received(conn, wc);
	}
	for (size_t i = 0; i < touched_count; i++) {
		touched[i]->touched = false;
		if (touched[i]->state == CONN_LIVE)
			post_replies(touched[i]);
		if (unlikely(touched[i]->asleep))
			conn_wake(touched[i]);
	}
	for (size_t i = 0; i < touched_count; i++)
		pool_post(touched[i]->pool);
}
