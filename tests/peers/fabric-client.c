/* A libfabric FI_EP_MSG client that sleeps in epoll, sends a greeting and prints the reply. */
#include "support.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define GREETING "hello, world!"
#define MUST(call) must_work(call, #call)

struct client {
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	int epoll;
	struct {
		char request[sizeof(GREETING)], reply[256];
	} buffers;
};

static void must_work(ssize_t status, const char *call)
{
	if (status < 0)
		errx(EXIT_LOCAL, "%s: %s", call, fi_strerror((int)-status));
}

static struct fi_info *find_provider(const char *host, const char *port)
{
	struct fi_info *info, *hints = must_exist(fi_allocinfo(), "fi_allocinfo");

	hints->caps = FI_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
	hints->fabric_attr->prov_name = must_exist(strdup("verbs"), "strdup");
	MUST(fi_getinfo(FI_VERSION(1, 9), host, port, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void watch(const struct client *c, struct fid *queue)
{
	struct epoll_event event = { .events = EPOLLIN };
	int fd = -1;

	MUST(fi_control(queue, FI_GETWAIT, &fd));
	must_succeed(epoll_ctl(c->epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static void open_endpoint(struct client *c, struct fi_info *info)
{
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_FD, .format = FI_CQ_FORMAT_MSG };
	struct fid_domain *domain;

	MUST(fi_fabric(info->fabric_attr, &c->fabric, NULL));
	MUST(fi_eq_open(c->fabric, &eq_attr, &c->eq, NULL));
	MUST(fi_domain(c->fabric, info, &domain, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &c->cq, NULL));
	MUST(fi_mr_reg(domain, &c->buffers, sizeof(c->buffers), FI_SEND | FI_RECV, 0, 0, 0, &c->mr,
		       NULL));
	MUST(fi_endpoint(domain, info, &c->ep, NULL));
	MUST(fi_ep_bind(c->ep, &c->eq->fid, 0));
	MUST(fi_ep_bind(c->ep, &c->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(c->ep));
	c->epoll = epoll_create1(0);
	watch(c, &c->eq->fid);
	watch(c, &c->cq->fid);
}

static void sleep_in_epoll(const struct client *c)
{
	struct fid *queues[] = { &c->eq->fid, &c->cq->fid };
	struct epoll_event event;

	if (fi_trywait(c->fabric, queues, COUNT_OF(queues)) == FI_SUCCESS &&
	    !epoll_wait(c->epoll, &event, 1, CM_TIMEOUT_MS))
		errx(EXIT_FAILURE, "timeout");
}

static void await_connection(const struct client *c)
{
	uint64_t entry[64]; /* a fi_eq_cm_entry and its private data */
	uint32_t event = 0;
	ssize_t status;

	while ((status = fi_eq_read(c->eq, &event, entry, sizeof(entry), 0)) == -FI_EAGAIN)
		sleep_in_epoll(c);
	if (status < 0 || event != FI_CONNECTED)
		errx(EXIT_FAILURE, "not connected");
}

static size_t await_reply(const struct client *c)
{
	struct fi_cq_msg_entry entry = { 0 };

	while (!(entry.flags & FI_RECV)) {
		const ssize_t status = fi_cq_read(c->cq, &entry, 1);

		if (status == -FI_EAGAIN)
			sleep_in_epoll(c);
		else if (status < 0)
			errx(EXIT_FAILURE, "fi_cq_read: %s", fi_strerror((int)-status));
	}
	return entry.len;
}

int main(int argc, char **argv)
{
	const char *port = DEFAULT_PORT;
	const struct setting rows[] = { { "port", "PORT (" DEFAULT_PORT ")", .text = &port } };
	const char *host = parse_settings(argc, argv, rows, COUNT_OF(rows));
	struct fi_info *info = find_provider(host, port);
	struct client c = { .buffers.request = GREETING };
	size_t length;

	open_endpoint(&c, info);
	MUST(fi_recv(c.ep, c.buffers.reply, sizeof(c.buffers.reply), fi_mr_desc(c.mr), 0, NULL));
	MUST(fi_connect(c.ep, info->dest_addr, NULL, 0));
	await_connection(&c);
	MUST(fi_send(c.ep, c.buffers.request, strlen(GREETING), fi_mr_desc(c.mr), 0, NULL));
	length = await_reply(&c);
	printf("%.*s\n", (int)length, c.buffers.reply);
	fi_shutdown(c.ep, 0);
	return length != strlen(GREETING) || memcmp(c.buffers.reply, GREETING, length) != 0;
}
