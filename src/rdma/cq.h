/*
 * The completion loop. A poller serves the completion queues of one event loop: it sleeps on their
 * channels, hands completions over in batches, and bounds the work of one wake-up.
 */
#pragma once

#include <event2/event.h>

#include "rdma/device.h"

enum {
	CQ_BATCH = 64
};

struct poller;
struct cq;

/* Gets 1 to CQ_BATCH completions. It must not free or drain any completion queue. */
typedef void cq_batch_fn(void *owner, const struct ibv_wc *wc, int count);

struct poller *poller_new(struct event_base *base);
void poller_free(struct poller *poller);

/* Spin for `spin_ns` after the last completion, letting the loop run every `slice_ns`. */
void poller_set_spin(struct poller *poller, uint64_t spin_ns, uint64_t slice_ns);

/* `entries` and `vector` are fitted to the device. */
int cq_new(struct poller *poller, const struct device *device, uint32_t entries, uint32_t vector,
	   cq_batch_fn *batch, void *owner, struct cq **cq);
void cq_free(struct cq *cq);

struct ibv_cq *cq_verbs(const struct cq *cq);
uint32_t cq_entries(const struct cq *cq);

/* Hands over every completion that is in the queue now. False if the queue cannot be polled. */
bool cq_drain(struct cq *cq);

/* What a failed completion means. */
enum reason cq_status_reason(enum ibv_wc_status status);
