/* Registered memory, and the budget that it is taken from. Any thread may use a budget. */
#pragma once

#include <stdatomic.h>

#include "rdma/device.h"

struct budget {
	_Atomic uint64_t limit;
	_Atomic uint64_t used;
};

/* Zeroed, it is "no region". */
struct region {
	uint8_t *data;
	struct ibv_mr *mr;
	struct budget *budget;
	size_t size; /* in whole pages */
};

/* RLIMIT_MEMLOCK, or UINT64_MAX if it is unlimited or does not bind this process. */
uint64_t memlock_limit(void);

/* The least of its limit, the locked-memory limit and half the RAM; and what is left of that. */
uint64_t budget_total(const struct budget *budget);
uint64_t budget_left(const struct budget *budget);

/* Zeroed memory on the device's NUMA node. The fault names the limit that was in the way. */
enum reason region_open(struct region *region, const struct device *device, struct ibv_pd *pd,
			size_t size, unsigned int access, struct budget *budget,
			struct fault *fault);
void region_close(struct region *region);
