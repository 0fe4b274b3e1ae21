#include <stdlib.h>

#include "base/clock.h"
#include "probe/internal.h"

static void free_berth(struct berth *berth)
{
	cq_free(berth->cq);
	if (berth->pd)
		ibv_dealloc_pd(berth->pd);
	free(berth);
}

static enum reason add_berth(struct probe *probe, uint32_t entries)
{
	struct prober *prober = probe->prober;
	struct berth *berth = calloc(1, sizeof(*berth));
	int error;

	if (!berth)
		return fault_errno(&probe->fault, -ENOMEM, "create a completion queue");
	berth->prober = prober;
	berth->device = probe->device;
	berth->pd = ibv_alloc_pd(probe->device->verbs);
	error = berth->pd ? cq_new(prober->poller, probe->device, entries, 0, flight_completions,
				   berth, &berth->cq)
			  : last_error();
	if (error) {
		free_berth(berth);
		return fault_errno(&probe->fault, error, "create a completion queue");
	}
	TAILQ_INSERT_HEAD(&prober->berths, berth, link);
	probe->berth = berth;
	return REASON_OK;
}

enum reason prober_berth(struct probe *probe, uint32_t entries)
{
	uint32_t booked = 0;

	list_for_each(berth, &probe->prober->berths, link) {
		if (berth->device != probe->device)
			continue;
		booked += berth->booked;
		if (!probe->berth && berth->booked + entries <= cq_entries(berth->cq))
			probe->berth = berth;
	}
	/* Queues cost locked memory, so the first is small; each is larger, to keep them few. */
	if (!probe->berth && add_berth(probe, MAX(entries, 16 * booked)))
		return probe->fault.reason;
	probe->booked = entries;
	probe->berth->booked += entries;
	return REASON_OK;
}

static void leave_berth(struct probe *probe)
{
	struct berth *berth = probe->berth;

	probe->berth = NULL;
	if (!berth)
		return;
	berth->booked -= probe->booked;
	if (!berth->booked) {
		TAILQ_REMOVE(&probe->prober->berths, berth, link);
		free_berth(berth);
	}
}

static void release(struct probe *probe)
{
	leave_berth(probe);
	free(probe->slots);
	free(probe->flights);
	probe->slots = NULL;
	probe->flights = NULL;
	probe->device = NULL;
	probe->ended = false;
	if (probe->state == PROBE_FREED) {
		event_free(probe->timer);
		free(probe);
	}
}

void prober_end(struct probe *probe)
{
	struct prober *prober = probe->prober;

	if (probe->ended)
		return;
	probe->ended = true;
	TAILQ_INSERT_TAIL(&prober->ended, probe, link);
	timer_set(prober->reap, 0);
}

static void reap(struct prober *prober)
{
	while (!TAILQ_EMPTY(&prober->ended)) {
		struct probe_list batch = TAILQ_HEAD_INITIALIZER(batch);

		/* Draining runs callbacks, and the probes that they end need a round of their own.
		 */
		TAILQ_CONCAT(&batch, &prober->ended, link);
		list_for_each(berth, &prober->berths, link)
			if (!cq_drain(berth->cq))
				cq_drain(berth->cq);
		list_for_each_safe(probe, &batch, link)
			release(probe);
	}
}

static void on_reap(evutil_socket_t fd, short what, void *argument)
{
	reap(argument);
}

static void on_removed(void *owner, struct device *device)
{
	struct prober *prober = owner;

	list_for_each_safe(probe, &prober->probes, link) {
		if (probe->device != device && (!probe->id || probe->id->verbs != device->verbs))
			continue;
		fault_set(&probe->fault, REASON_DEVICE_REMOVED, "the local device %s was removed",
			  device->name);
		probe->fault.local = true;
		probe_fail(probe);
	}
	reap(prober);
}

struct prober *prober_new(struct event_base *base, struct devices *devices, struct budget *budget)
{
	struct prober *prober = calloc(1, sizeof(*prober));

	if (!prober)
		return NULL;
	prober->base = base;
	prober->devices = devices;
	prober->unlimited.limit = UINT64_MAX / 2;
	prober->budget = budget ? budget : &prober->unlimited;
	TAILQ_INIT(&prober->berths);
	TAILQ_INIT(&prober->namings);
	TAILQ_INIT(&prober->probes);
	TAILQ_INIT(&prober->ended);
	prober->subscriber = (struct subscriber){ .removed = on_removed, .owner = prober };
	devices_subscribe(devices, &prober->subscriber);
	prober->poller = poller_new(base);
	prober->reap = evtimer_new(base, on_reap, prober);
	if (prober->poller && prober->reap)
		return prober;
	prober_free(prober);
	return NULL;
}

void prober_free(struct prober *prober)
{
	if (!prober)
		return;
	reap(prober);
	list_for_each_safe(naming, &prober->namings, link) {
		task_abandon(naming->task);
		free(naming);
	}
	devices_unsubscribe(prober->devices, &prober->subscriber);
	cm_channel_free(prober->channel);
	poller_free(prober->poller);
	event_drop(prober->reap);
	free(prober);
}

void prober_busy_poll(struct prober *prober, uint64_t slice_ns)
{
	poller_set_spin(prober->poller, UINT64_MAX, slice_ns);
}
