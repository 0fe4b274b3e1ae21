#include "base/lookup.h"

#include <netdb.h>

void lookup_run(void *data)
{
	struct lookup *lookup = data;
	const struct addrinfo hints = { .ai_family = lookup->family, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;

	lookup->count = 0;
	lookup->error = getaddrinfo(lookup->name, NULL, &hints, &found);
	if (lookup->error)
		return;
	for (const struct addrinfo *at = found; at && lookup->count < LOOKUP_RESULTS_MAX;
	     at = at->ai_next)
		lookup->results[lookup->count++] = addr_from_sockaddr(at->ai_addr);
	freeaddrinfo(found);
}
