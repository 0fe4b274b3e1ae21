/* Makes the device look poorer than it is, and watches the calls that go through its ops table. */
#include "inject.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>

enum {
	CONTEXTS_MAX = 256
};

/* The provider's own operations, for each context that we have patched. */
static struct original {
	struct ibv_context *_Atomic context;
	struct verbs_context verbs;
} originals[CONTEXTS_MAX];

static pthread_mutex_t originals_lock = PTHREAD_MUTEX_INITIALIZER;

static struct original *find_original(const struct ibv_context *context)
{
	for (size_t i = 0; i < CONTEXTS_MAX; i++)
		if (originals[i].context == context)
			return &originals[i];
	abort();
}

static const struct ibv_context_ops *ops(const struct ibv_context *context)
{
	return &find_original(context)->verbs.context.ops;
}

static bool exceeds(uint64_t value, uint64_t limit)
{
	return limit && value > limit;
}

static int limited(int value, uint64_t limit)
{
	return exceeds((uint64_t)value, limit) ? (int)limit : value;
}

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

static void limit_device(struct ibv_device_attr *attr)
{
	if (control->no_srq)
		attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	attr->max_qp_wr = limited(attr->max_qp_wr, control->max_qp_wr);
	attr->max_srq_wr = limited(attr->max_srq_wr, control->max_qp_wr);
	attr->max_cqe = limited(attr->max_cqe, control->max_cqe);
	attr->max_qp_rd_atom = limited(attr->max_qp_rd_atom, control->max_rd_atomic);
	attr->max_qp_init_rd_atom = limited(attr->max_qp_init_rd_atom, control->max_rd_atomic);
}

static void limit_queues(struct ibv_qp_cap *cap)
{
	if (control->no_inline)
		cap->max_inline_data = 0;
	cap->max_send_wr = (uint32_t)limited((int)cap->max_send_wr, control->max_qp_wr);
	cap->max_recv_wr = (uint32_t)limited((int)cap->max_recv_wr, control->max_qp_wr);
}

static void flip_a_bit(const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (control->flips >= control->flips_wanted || wr->opcode == IBV_WR_RDMA_READ ||
	    !wr->num_sge || !sge->length)
		return;
	((uint8_t *)(uintptr_t)sge->addr)[sge->length / 2] ^= 1;
	control->flips++;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	const struct ibv_send_wr *wr;
	int status;

	*bad = first;
	if (call_fails("ibv_post_send"))
		return ENOMEM;
	for (wr = first; wr; wr = wr->next)
		if (control->no_inline && wr->send_flags & IBV_SEND_INLINE && wr->num_sge)
			return EINVAL;
	for (wr = first; wr; wr = wr->next)
		flip_a_bit(wr);
	status = ops(qp->context)->post_send(qp, first, bad);
	for (wr = first; wr && !(status && wr == *bad); wr = wr->next) {
		control->posted[wr->opcode % OPCODES]++;
		control->inlined += !!(wr->send_flags & IBV_SEND_INLINE);
		control->signalled += !!(wr->send_flags & IBV_SEND_SIGNALED);
	}
	return status;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	return call_fails("ibv_post_recv") ? ENOMEM : ops(qp->context)->post_recv(qp, wr, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	return call_fails("ibv_post_srq_recv") ? ENOMEM
					       : ops(srq->context)->post_srq_recv(srq, wr, bad);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return call_fails("ibv_poll_cq") ? -1 : ops(cq->context)->poll_cq(cq, count, wc);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited)
{
	return call_fails("ibv_req_notify_cq") ? ENOMEM
					       : ops(cq->context)->req_notify_cq(cq, solicited);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	if (own_call_fails("ibv_query_port", __builtin_return_address(0)))
		return ENOMEM;
	return find_original(context)->verbs.query_port(context, port, attr, size);
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	int status;

	if (own_call_fails("ibv_query_device_ex", __builtin_return_address(0)))
		return ENOMEM;
	status = find_original(context)->verbs.query_device_ex(context, input, attr, size);
	if (!status)
		limit_device(&attr->orig_attr);
	return status;
}

static void patch(struct ibv_context *context)
{
	struct verbs_context *verbs = verbs_get_ctx(context);
	struct original *original;

	if (!verbs)
		abort();
	pthread_mutex_lock(&originals_lock);
	original = find_original(NULL);
	original->verbs = *verbs;
	original->context = context;
	pthread_mutex_unlock(&originals_lock);

	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.post_srq_recv = post_srq_recv;
	context->ops.poll_cq = poll_cq;
	context->ops.req_notify_cq = req_notify_cq;
	verbs->query_port = query_port;
	verbs->query_device_ex = query_device_ex;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	DECLARE_NEXT(ibv_open_device);
	struct ibv_context *context = FAILS() ? NULL : next(device);

	if (context)
		patch(context);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	DECLARE_NEXT(ibv_close_device);

	find_original(context)->context = NULL;
	return next(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	DECLARE_NEXT(ibv_query_device);
	const int status = FAILS() ? ENOMEM : next(context, attr);

	if (!status)
		limit_device(attr);
	return status;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *owner,
			     struct ibv_comp_channel *channel, int vector)
{
	DECLARE_NEXT(ibv_create_cq);

	if (exceeds((uint64_t)entries, control->max_cqe))
		return refuse(EINVAL);
	return FAILS() ? NULL : next(context, entries, owner, channel, vector);
}

int ibv_resize_cq(struct ibv_cq *cq, int entries)
{
	DECLARE_NEXT(ibv_resize_cq);

	if (exceeds((uint64_t)entries, control->max_cqe))
		return EINVAL;
	return FAILS() ? ENOMEM : next(cq, entries);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	DECLARE_NEXT(ibv_create_srq);

	if (control->no_srq)
		return refuse(EOPNOTSUPP);
	if (exceeds(init->attr.max_wr, control->max_qp_wr))
		return refuse(EINVAL);
	return FAILS() ? NULL : next(pd, init);
}

/* rdma_create_qp() comes here too. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	DECLARE_NEXT(ibv_create_qp);
	struct ibv_qp *qp;

	if ((control->no_inline && init->cap.max_inline_data) ||
	    exceeds(init->cap.max_send_wr, control->max_qp_wr) ||
	    (!init->srq && exceeds(init->cap.max_recv_wr, control->max_qp_wr)))
		return refuse(EINVAL);
	qp = FAILS() ? NULL : next(pd, init);
	if (qp)
		limit_queues(&init->cap);
	return qp;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	DECLARE_NEXT(ibv_query_qp);
	const int status = FAILS() ? ENOMEM : next(qp, attr, mask, init);

	if (!status) {
		limit_queues(&attr->cap);
		limit_queues(&init->cap);
	}
	return status;
}
