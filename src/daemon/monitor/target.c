#include "daemon/monitor/target.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "proto/wire.h"

static struct target spell(const char *host, uint16_t port)
{
	struct target target;

	if (port == ECHO_PORT)
		text_format(target.name, sizeof(target.name), "%s", host);
	else if (strchr(host, ':'))
		text_format(target.name, sizeof(target.name), "[%s]:%u", host, port);
	else
		text_format(target.name, sizeof(target.name), "%s:%u", host, port);
	return target;
}

struct target target_of(const union addr *address)
{
	return spell(addr_host_text(address).s, addr_port(address));
}

/* Digits and dots alone are a mistyped address, which the resolver might take for another. */
static bool is_host_name(const char *host)
{
	return !host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_")] &&
	       host[strspn(host, "0123456789.")];
}

int target_parse(const char *text, struct target *target)
{
	char host[LOOKUP_NAME_MAX];
	uint16_t port = ECHO_PORT;
	union addr address;

	if (addr_split(text, host, sizeof(host), &port))
		return -EINVAL;
	if (!addr_parse(host, port, &address)) {
		*target = target_of(&address);
		return 0;
	}
	for (char *at = host; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (!is_host_name(host))
		return -EINVAL;
	*target = spell(host, port);
	return 0;
}

int target_compare(const void *a, const void *b)
{
	return strverscmp(((const struct target *)a)->name, ((const struct target *)b)->name);
}

void target_aim(const struct target *target, struct probe_options *options)
{
	options->port = ECHO_PORT;
	addr_split(target->name, options->host, sizeof(options->host), &options->port);
}

void target_blame_size(const struct probe_facts *facts, struct fault *fault)
{
	if (facts->size > TARGET_SMALL_ECHO &&
	    (fault->reason == REASON_TIMEOUT || fault->reason == REASON_RETRY_EXCEEDED))
		fault_set(fault, REASON_MTU_BLACKHOLE, "%s echoes %u bytes, but not %u",
			  addr_host_text(&facts->address).s, TARGET_SMALL_ECHO, facts->size);
}
