/* Unpredictable numbers, for packet sequence numbers, keys and the seeds of patterns. */
#pragma once

#include <event2/util.h>
#include <stdint.h>

static inline uint64_t entropy(void)
{
	uint64_t value;

	evutil_secure_rng_get_bytes(&value, sizeof(value));
	return value;
}
