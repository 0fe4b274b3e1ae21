#include "rdma/netlink.h"

struct nlmsghdr *netlink_begin(struct question *question, uint16_t type)
{
	struct nlmsghdr *request = mnl_nlmsg_put_header(question->bytes);

	request->nlmsg_type = type;
	request->nlmsg_flags = NLM_F_REQUEST;
	return request;
}

void netlink_ask(int bus, struct question *question, mnl_cb_t answer, void *argument)
{
	const struct nlmsghdr *request = (const void *)question->bytes;
	struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
	ssize_t size = -1;

	if (!socket)
		return;
	if (mnl_socket_sendto(socket, request, request->nlmsg_len) > 0)
		size = mnl_socket_recvfrom(socket, question->bytes, sizeof(question->bytes));
	if (size > 0)
		mnl_cb_run(question->bytes, (size_t)size, 0, 0, answer, argument);
	mnl_socket_close(socket);
}
