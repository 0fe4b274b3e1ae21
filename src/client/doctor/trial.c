#include "client/doctor/trial.h"

#include "base/clock.h"

static uint32_t planned(const struct trial *trial)
{
	return trial->plan.size_count * trial->plan.repeats;
}

static uint32_t size_of(const struct trial *trial, const struct probe *probe, uint32_t number)
{
	return MIN(trial->plan.sizes[number / trial->plan.repeats], probe_facts(probe)->size);
}

static void keep_only(struct trial *trial, struct probe *kept)
{
	for (size_t i = 0; i < trial->attempt_count; i++)
		if (trial->attempts[i] != kept)
			probe_free(trial->attempts[i]);
	trial->attempts[0] = kept;
	trial->attempt_count = kept != NULL;
	event_drop(trial->again);
	trial->again = NULL;
}

static void end(struct trial *trial, const struct probe *probe)
{
	struct trial_facts *facts = trial->facts;
	const uint32_t answered = facts->intact + facts->corrupt;

	if (probe)
		facts->probe = *probe_facts(probe);
	if (probe && answered < planned(trial))
		facts->next = size_of(trial, probe, answered);
	facts->state = facts->fault.reason ? TRIAL_FAILED : TRIAL_PASSED;
	trial->running = false;
	keep_only(trial, NULL);
}

static void on_ready(void *owner, struct probe *probe)
{
	struct trial *trial = owner;
	struct trial_facts *facts = trial->facts;

	keep_only(trial, probe);
	facts->fault.stage = STAGE_ECHO;
	for (; facts->sent < planned(trial) && probe_room(probe); facts->sent++)
		probe_queue(probe, size_of(trial, probe, facts->sent), 0);
	probe_flush(probe);
}

static void count(struct trial_facts *facts, const struct reply *reply)
{
	facts->lost += reply->outcome == OUTCOME_LOST;
	facts->lost -= reply->outcome == OUTCOME_LATE;
	facts->late += reply->outcome == OUTCOME_LATE;
	facts->corrupt += reply->outcome == OUTCOME_CORRUPT;
	if (reply->outcome != OUTCOME_INTACT)
		return;
	facts->fastest_ns = facts->intact++ ? MIN(facts->fastest_ns, reply->rtt_ns) : reply->rtt_ns;
	facts->slowest_ns = MAX(facts->slowest_ns, reply->rtt_ns);
	facts->largest = MAX(facts->largest, reply->size);
}

static void on_reply(void *owner, struct probe *probe, const struct reply *reply)
{
	struct trial *trial = owner;
	struct trial_facts *facts = trial->facts;

	count(facts, reply);
	if (reply->outcome == OUTCOME_CORRUPT)
		fault_set(&facts->fault, REASON_CORRUPT,
			  "a reply of %u bytes differs from its request at byte %u", reply->size,
			  reply->wrong_at);
	else if (facts->sent < planned(trial) || probe_in_flight(probe))
		return;
	else if (!facts->intact)
		fault_set(&facts->fault, REASON_TIMEOUT,
			  "none of %u datagrams of %u bytes came back in time", facts->sent,
			  reply->size);
	end(trial, probe);
}

static void on_failed(void *owner, struct probe *probe, const struct fault *fault)
{
	struct trial *trial = owner;

	/* A later attempt may only have been refused for the room that the first one holds. */
	if (probe != trial->attempts[0] && fault->refusal)
		return;
	trial->facts->fault = *fault;
	end(trial, probe);
}

static void attempt(evutil_socket_t fd, short what, void *argument)
{
	static const struct probe_ops ops = { on_ready, on_reply, on_failed };
	struct trial *trial = argument;
	struct probe *probe =
		trial->again ? probe_new(trial->prober, &trial->plan.options, &ops, trial) : NULL;

	if (!probe) {
		fault_errno(&trial->facts->fault, -ENOMEM, "start a probe");
		end(trial, NULL);
		return;
	}
	trial->attempts[trial->attempt_count++] = probe;
	if (trial->attempt_count < TRIAL_ATTEMPTS_MAX && trial->plan.options.via == VIA_CM)
		timer_set(trial->again, trial->plan.again_ns);
}

void trial_start(struct trial *trial, const struct runtime *runtime, const struct trial_plan *plan,
		 struct trial_facts *facts)
{
	*facts = (struct trial_facts){ .mode = plan->options.mode, .fault.stage = STAGE_CONNECT };
	*trial = (struct trial){ .plan = *plan,
				 .facts = facts,
				 .prober = runtime->prober,
				 .again = evtimer_new(runtime->base, attempt, trial),
				 .running = true };
	attempt(-1, 0, trial);
}

bool trial_is_running(const struct trial *trial)
{
	return trial->running;
}

void trial_cut(struct trial *trial)
{
	if (!trial->running)
		return;
	end(trial, trial->attempts[0]);
	trial->facts->state = TRIAL_CUT;
}
