#include "base/addr.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = as_string(data, size), host[16];
	union addr addr, again;
	struct prefix prefix;
	uint16_t port = 1;

	if (!addr_split(text, host, sizeof(host), &port))
		assert(port && host[0] && strstr(text, host));
	if (!addr_parse_with_port(text, 1, &addr)) {
		assert(addr.sa.sa_family == AF_INET || !IN6_IS_ADDR_V4MAPPED(&addr.in6.sin6_addr));
		assert(addr_parse_with_port(addr_port_text(&addr).s, 2, &again) == 0 &&
		       addr_equal(&addr, &again));
	}
	if (!prefix_parse(text, &prefix)) {
		const struct prefix_list list = { &prefix, 1 };

		addr = addr_from_in6(&prefix.network);
		assert(prefix.bits <= 128 && prefix_list_contains(&list, &addr));
	}
	free(text);
	return 0;
}
