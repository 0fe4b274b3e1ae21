/*
 * Sends datagrams with chosen immediates to a UD service, and prints the immediate and the length
 * of each that comes back. It ends at the answer to the last, which should be a plain request.
 */
#include "support.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	DEPTH = 64,
	GRH = 40,
	SLOT = GRH + 4096,
	PATIENCE_S = 30
};

struct options {
	int64_t size, qkey_at;
	bool bare;
	struct bytes private_data, immediates;
};

struct client {
	struct rdma_cm_id *id;
	struct ibv_mr *buffers;
	struct ibv_send_wr request;
	struct ibv_sge payload;
};

static uint32_t word_at(const void *bytes, size_t offset)
{
	uint32_t word;

	memcpy(&word, (const uint8_t *)bytes + offset, sizeof(word));
	return word;
}

/* With no event channel, each call waits for its event and leaves it in the identifier. */
static void find_service(struct client *c, const char *host, const struct options *opt)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD, .cap = { DEPTH, DEPTH, 1, 1, 0 } };
	struct rdma_conn_param param = conn_param(&opt->private_data);
	struct rdma_ud_param *service;

	must_succeed(rdma_create_id(NULL, &c->id, NULL, RDMA_PS_UDP), "rdma_create_id");
	must_succeed(rdma_resolve_addr(c->id, NULL, resolve(host, DEFAULT_PORT), CM_TIMEOUT_MS),
		     "rdma_resolve_addr");
	must_succeed(rdma_resolve_route(c->id, CM_TIMEOUT_MS), "rdma_resolve_route");
	must_succeed(rdma_create_qp(c->id, NULL, &attr), "rdma_create_qp");
	must_succeed(rdma_connect(c->id, &param), "rdma_connect");
	service = &c->id->event->param.ud;
	if (opt->qkey_at >= 0 && opt->qkey_at + 4 > service->private_data_len)
		errx(EXIT_LOCAL, "offset %" PRId64 " is past the private data", opt->qkey_at);
	c->request.wr.ud.ah =
		must_exist(ibv_create_ah(c->id->pd, &service->ah_attr), "ibv_create_ah");
	c->request.wr.ud.remote_qpn = service->qp_num;
	c->request.wr.ud.remote_qkey =
		opt->qkey_at < 0 ? service->qkey
				 : be32toh(word_at(service->private_data, (size_t)opt->qkey_at));
}

static void send_datagram(struct client *c, enum ibv_wr_opcode opcode, uint32_t immediate)
{
	struct ibv_send_wr *bad;

	c->request.sg_list = &c->payload;
	c->request.num_sge = !!c->payload.length;
	c->request.opcode = opcode;
	c->request.imm_data = immediate;
	must_succeed(ibv_post_send(c->id->qp, &c->request, &bad), "ibv_post_send");
}

static struct ibv_wc next_datagram(const struct client *c)
{
	struct ibv_wc wc;
	int polled;

	must_succeed(ibv_req_notify_cq(c->id->recv_cq, 0), "ibv_req_notify_cq");
	while (!(polled = ibv_poll_cq(c->id->recv_cq, 1, &wc)))
		next_cq(c->id->recv_cq_channel);
	if (polled < 0 || wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "a receive failed");
	return wc;
}

static void print_until(const struct client *c, uint32_t last)
{
	struct ibv_wc wc;

	do {
		wc = next_datagram(c);
		printf("%08" PRIx32 " %" PRIu32 "\n", be32toh(wc.imm_data), wc.byte_len - GRH);
	} while (be32toh(wc.imm_data ^ last) & INT32_MAX);
}

int main(int argc, char **argv)
{
	static struct options opt = { .size = 64, .qkey_at = -1 };
	static struct client c;
	const struct setting rows[] = {
		{ "private", "HEX: the request's private data", .hex = &opt.private_data },
		{ "qkey-at", "OFFSET of the Q_Key in the answer's", .number = &opt.qkey_at },
		{ "size", "BYTES a datagram (64)", .number = &opt.size },
		{ "bare", "first send a datagram with no immediate", .flag = &opt.bare },
		{ "immediates", "HEX: four bytes for each datagram", .hex = &opt.immediates },
	};
	const char *host = parse_settings(argc, argv, rows, COUNT_OF(rows));
	const struct bytes *immediates = &opt.immediates;

	if (!immediates->length || immediates->length % 4 || opt.size > SLOT - GRH)
		errx(EXIT_LOCAL, "--immediates takes whole words, and --size at most 4096");
	alarm(PATIENCE_S);
	find_service(&c, host, &opt);
	c.buffers = new_region(c.id->pd, (size_t)(DEPTH + 1) * SLOT, 0);
	c.payload = slice(c.buffers, DEPTH * SLOT, opt.size);
	for (int64_t i = 0; i < DEPTH; i++)
		post_recv(c.id->qp, 0, slice(c.buffers, i * SLOT, SLOT));
	if (opt.bare)
		send_datagram(&c, IBV_WR_SEND, 0);
	for (size_t at = 0; at < immediates->length; at += 4)
		send_datagram(&c, IBV_WR_SEND_WITH_IMM, word_at(immediates->data, at));
	print_until(&c, word_at(immediates->data, immediates->length - 4));
	return EXIT_SUCCESS;
}
