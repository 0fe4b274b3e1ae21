#include "client/doctor/route.h"

#include <libmnl/libmnl.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <stdalign.h>
#include <string.h>

#include "base/text.h"

enum {
	MESSAGE_MAX = 8192
};

struct question {
	alignas(struct nlmsghdr) char bytes[MESSAGE_MAX];
};

static void *begin(struct question *question, uint16_t type, size_t header_size)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(question->bytes);

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST;
	return mnl_nlmsg_put_extra_header(message, header_size);
}

static struct nlmsghdr *message_of(struct question *question)
{
	return (void *)question->bytes;
}

/* Returns the address's length in bits. */
static uint8_t put_address(struct question *question, uint16_t type, const union addr *addr)
{
	if (addr->sa.sa_family == AF_INET) {
		mnl_attr_put(message_of(question), type, 4, &addr->in.sin_addr);
		return 32;
	}
	mnl_attr_put(message_of(question), type, 16, &addr->in6.sin6_addr);
	return 128;
}

static union addr get_address(const struct nlattr *attribute)
{
	union addr addr = { 0 };

	if (mnl_attr_get_payload_len(attribute) == sizeof(struct in6_addr))
		return addr_from_in6(mnl_attr_get_payload(attribute));
	addr.in.sin_family = AF_INET;
	addr.in.sin_addr.s_addr = mnl_attr_get_u32(attribute);
	return addr;
}

/* `answer` is not called if the kernel has no such entry. */
static void ask(struct question *question, mnl_cb_t answer, struct route_facts *route)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	ssize_t size = -1;

	if (!socket)
		return;
	if (mnl_socket_sendto(socket, question->bytes, message_of(question)->nlmsg_len) > 0)
		size = mnl_socket_recvfrom(socket, question->bytes, sizeof(question->bytes));
	if (size > 0)
		mnl_cb_run(question->bytes, (size_t)size, 0, 0, answer, route);
	mnl_socket_close(socket);
}

static int on_route_attribute(const struct nlattr *attribute, void *argument)
{
	struct route_facts *route = argument;

	if (mnl_attr_get_type(attribute) == RTA_OIF)
		route->ifindex = mnl_attr_get_u32(attribute);
	else if (mnl_attr_get_type(attribute) == RTA_GATEWAY)
		route->gateway = get_address(attribute);
	else if (mnl_attr_get_type(attribute) == RTA_PREFSRC)
		route->source = get_address(attribute);
	return MNL_CB_OK;
}

static int on_route(const struct nlmsghdr *message, void *route)
{
	return mnl_attr_parse(message, sizeof(struct rtmsg), on_route_attribute, route);
}

void route_find(const union addr *to, const union addr *from, struct route_facts *route)
{
	struct question question = { 0 };
	struct rtmsg *header = begin(&question, RTM_GETROUTE, sizeof(*header));
	const bool bound = from->sa.sa_family == to->sa.sa_family;

	*route = (struct route_facts){ 0 };
	header->rtm_family = (uint8_t)to->sa.sa_family;
	header->rtm_dst_len = put_address(&question, RTA_DST, to);
	if (bound)
		header->rtm_src_len = put_address(&question, RTA_SRC, from);
	if (to->sa.sa_family == AF_INET6 && to->in6.sin6_scope_id)
		mnl_attr_put_u32(message_of(&question), RTA_OIF, to->in6.sin6_scope_id);
	ask(&question, on_route, route);
	if (!if_indextoname(route->ifindex, route->interface))
		*route = (struct route_facts){ 0 };
	else if (bound)
		route->source = *from;
	text_clean(route->interface);
}

static int on_neighbour(const struct nlmsghdr *message, void *argument)
{
	const struct ndmsg *entry = mnl_nlmsg_get_payload(message);
	struct route_facts *route = argument;

	/* A stale or permanent entry says nothing of the present. */
	if (entry->ndm_state & NUD_REACHABLE)
		route->neighbour = NEIGHBOUR_ANSWERS;
	else if (entry->ndm_state & (NUD_INCOMPLETE | NUD_FAILED))
		route->neighbour = NEIGHBOUR_SILENT;
	return MNL_CB_OK;
}

void route_check_neighbour(const union addr *to, struct route_facts *route)
{
	const union addr *hop = route->gateway.sa.sa_family ? &route->gateway : to;
	struct question question = { 0 };
	struct ndmsg *header = begin(&question, RTM_GETNEIGH, sizeof(*header));

	header->ndm_family = (uint8_t)hop->sa.sa_family;
	header->ndm_ifindex = (int)route->ifindex;
	put_address(&question, NDA_DST, hop);
	route->neighbour = NEIGHBOUR_UNKNOWN;
	ask(&question, on_neighbour, route);
}
