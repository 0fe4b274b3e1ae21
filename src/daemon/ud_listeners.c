#include "daemon/ud_listeners.h"

#include <ifaddrs.h>
#include <stdlib.h>

static bool is_bound_to(struct rdma_cm_id *id, const union addr *address)
{
	const union addr own = addr_from_sockaddr(rdma_get_local_addr(id));

	return addr_same_host(&own, address);
}

static union addr address_of(const struct ifaddrs *entry)
{
	return entry->ifa_addr ? addr_from_sockaddr(entry->ifa_addr) : (union addr){ 0 };
}

static bool is_covered(const struct listen_config *config, const union addr *address)
{
	const sa_family_t family = config->address.sa.sa_family;

	/* To the CM a loopback address is a wildcard too. */
	if (!address->sa.sa_family || addr_is_loopback(address))
		return false;
	if (!addr_is_any(&config->address))
		return addr_same_host(&config->address, address);
	return family == address->sa.sa_family || (family == AF_INET6 && !config->ipv6_only);
}

static void close_at(struct ud_listeners *set, size_t index)
{
	rdma_destroy_id(set->ids[index]);
	set->ids[index] = set->ids[--set->count];
}

static void close_departed(struct ud_listeners *set, const struct ifaddrs *all)
{
	for (size_t i = set->count; i--;) {
		bool present = false;

		for (const struct ifaddrs *at = all; at && !present; at = at->ifa_next) {
			const union addr address = address_of(at);

			present = is_bound_to(set->ids[i], &address);
		}
		if (!present)
			close_at(set, i);
	}
}

static int add(struct ud_listeners *set, union addr *address, struct cm_channel *channel,
	       void *context)
{
	struct rdma_cm_id **grown, *id;
	int error;

	for (size_t i = 0; i < set->count; i++)
		if (is_bound_to(set->ids[i], address))
			return 0;
	/* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers. */
	grown = reallocarray(set->ids, set->count + 1, sizeof(*grown));
	if (!grown)
		return -ENOMEM;
	set->ids = grown;
	if (rdma_create_id(cm_channel_verbs(channel), &id, context, RDMA_PS_UDP))
		return last_error();
	error = rdma_bind_addr(id, &address->sa) ? last_error() : 0;
	if (!error && (!id->verbs || id->verbs->device->transport_type == IBV_TRANSPORT_IWARP))
		error = -ENODEV;
	if (!error && rdma_listen(id, 0))
		error = last_error();
	if (error)
		rdma_destroy_id(id);
	else
		set->ids[set->count++] = id;
	return error == -ENODEV || error == -EADDRNOTAVAIL ? 0 : error;
}

int ud_listeners_update(struct ud_listeners *set, const struct listen_config *config,
			struct cm_channel *channel, void *context)
{
	struct ifaddrs *all;
	int error = 0;

	if (getifaddrs(&all))
		return last_error();
	close_departed(set, all);
	for (const struct ifaddrs *at = all; at && !error; at = at->ifa_next) {
		union addr address = address_of(at);

		if (!is_covered(config, &address))
			continue;
		addr_set_port(&address, addr_port(&config->address));
		error = add(set, &address, channel, context);
	}
	freeifaddrs(all);
	return error;
}

void ud_listeners_close(struct ud_listeners *set, const struct ibv_context *verbs)
{
	for (size_t i = set->count; i--;)
		if (!verbs || set->ids[i]->verbs == verbs)
			close_at(set, i);
	if (!set->count) {
		free(set->ids);
		set->ids = NULL;
	}
}
