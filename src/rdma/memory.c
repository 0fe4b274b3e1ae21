#include "rdma/memory.h"

#include <limits.h>
#include <linux/capability.h>
#include <numaif.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/units.h"

static uint64_t memlock_rlimit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY
		       ? UINT64_MAX
		       : limit.rlim_cur;
}

uint64_t memlock_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	const uint64_t limit = memlock_rlimit();

	if (limit != UINT64_MAX && !syscall(SYS_capget, &header, held) &&
	    (held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return UINT64_MAX;
	return limit;
}

/* Registering touches every page, and the OOM killer might pick somebody's job instead of us. */
static uint64_t host_limit(void)
{
	return (uint64_t)get_phys_pages() * (uint64_t)getpagesize() / 2;
}

uint64_t budget_total(const struct budget *budget)
{
	const uint64_t limit = budget->limit, memlock = memlock_limit(), host = host_limit();

	return MIN(MIN(limit, memlock), host);
}

uint64_t budget_left(const struct budget *budget)
{
	const uint64_t total = budget_total(budget), used = budget->used;

	return total > used ? total - used : 0;
}

static enum reason budget_take(struct budget *budget, uint64_t bytes, struct fault *fault)
{
	const uint64_t limit = budget->limit, host = host_limit();
	uint64_t used = budget->used;

	while (used + bytes <= MIN(limit, host))
		if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes))
			return REASON_OK;
	if (used + bytes > host) {
		fault_set(fault, REASON_NO_RESOURCES,
			  "cannot register %s: that is over half of the host's memory",
			  size_text(used + bytes).s);
		fault_advise(fault, "use a smaller size, or fewer echoes at once");
	} else {
		fault_set(fault, REASON_MEMORY_LIMIT,
			  "cannot register %s more: limits.memory is %s", size_text(bytes).s,
			  size_text(limit).s);
	}
	fault->local = true;
	return fault->reason;
}

/* Only a preference: memory on another node is slower, not wrong. */
static void prefer_node(void *data, size_t size, int node)
{
	unsigned long nodes[16] = { 0 };

	if (node < 0 || (size_t)node >= sizeof(nodes) * CHAR_BIT - 1)
		return;
	nodes[node / LONG_WIDTH] = 1UL << node % LONG_WIDTH;
	mbind(data, size, MPOL_PREFERRED, nodes, sizeof(nodes) * CHAR_BIT, 0);
}

static void explain(const struct region *region, const struct device *device, int error,
		    struct fault *fault)
{
	/* The plain limit: in a user namespace CAP_IPC_LOCK shows and does not count. */
	const uint64_t memlock = memlock_rlimit();

	if ((error == -ENOMEM || error == -EPERM) && region->budget->used > memlock / 2)
		fault_set(fault, REASON_MEMLOCK,
			  "cannot register %s on %s: the locked-memory limit is %s",
			  size_text(region->size).s, device->name, size_text(memlock).s);
	else
		fault_set(fault, REASON_NO_RESOURCES, "cannot register %s on %s: %s",
			  size_text(region->size).s, device->name, strerror(-error));
	fault->local = true;
}

enum reason region_open(struct region *region, const struct device *device, struct ibv_pd *pd,
			size_t size, unsigned int access, struct budget *budget,
			struct fault *fault)
{
	const size_t page = (size_t)getpagesize();
	void *data;

	*region = (struct region){ .size = roundup(MAX(size, 1), page) };
	if (budget_take(budget, region->size, fault))
		return fault->reason;
	region->budget = budget;
	data = mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (data != MAP_FAILED) {
		region->data = data;
		prefer_node(data, region->size, device->numa_node);
		region->mr = (ibv_reg_mr)(pd, data, region->size, (int)access);
	}
	if (region->mr)
		return REASON_OK;
	explain(region, device, last_error(), fault);
	region_close(region);
	return fault->reason;
}

void region_close(struct region *region)
{
	if (region->mr)
		ibv_dereg_mr(region->mr);
	if (region->data)
		munmap(region->data, region->size);
	if (region->budget)
		region->budget->used -= region->size;
	*region = (struct region){ 0 };
}
