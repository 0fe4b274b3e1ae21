#include "client/bench/run.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

enum {
	DIALING_MAX = 32, /* more at once only makes the CM retransmit */
	WARMUP_ECHOES = 1000,
	WARMUP_MS = 200,
	DRAW_MS = 200,
};

enum phase {
	PHASE_CONNECT,
	PHASE_WARMUP,
	PHASE_MEASURE
};

struct line {
	struct run *run;
	struct probe *probe;
	bool connected;
	bool free; /* on the run's list of those with room */
	TAILQ_ENTRY(line) link;
};

struct run {
	struct runtime *runtime;
	const struct run_plan *plan;
	struct run_result *result;
	struct progress *progress;
	struct line *lines;
	TAILQ_HEAD(, line) free;
	struct event *end, *pace, *draw;
	enum phase phase;
	uint64_t dialed, connected;
	/* Of this phase. */
	uint64_t start_ns, end_ns;
	uint64_t sent, limit;
	uint64_t in_flight;
	bool overtime;
};

static void stop(struct run *run)
{
	/* Not when the loop returns: a spinning one first finishes its slice. */
	if (!run->end_ns)
		run->end_ns = clock_ns();
	event_base_loopbreak(run->runtime->base);
}

static void send_one(struct run *run, struct line *line, uint64_t intended_ns)
{
	probe_queue(line->probe, run->result->facts.size, intended_ns);
	run->sent++;
	run->in_flight++;
}

static bool is_paced(const struct run *run)
{
	return run->plan->rate && run->phase == PHASE_MEASURE;
}

static uint64_t intended_ns(const struct run *run, uint64_t number)
{
	const uint64_t rate = run->plan->rate;

	return run->start_ns + number / rate * NS_PER_S + number % rate * NS_PER_S / rate;
}

/* An echo that finds no room keeps its place in the schedule, so the wait counts against it. */
static void send_due(struct run *run)
{
	const uint64_t now = clock_ns();
	struct line *line;

	while (run->sent < run->limit && (line = TAILQ_FIRST(&run->free))) {
		const uint64_t due = intended_ns(run, run->sent);

		if (due > now) {
			timer_ensure(run->pace, due - now);
			return;
		}
		TAILQ_REMOVE(&run->free, line, link);
		if (probe_room(line->probe))
			send_one(run, line, due);
		probe_flush(line->probe);
		line->free = probe_room(line->probe) > 0;
		if (line->free)
			TAILQ_INSERT_TAIL(&run->free, line, link);
	}
}

static void on_pace(evutil_socket_t fd, short what, void *run)
{
	send_due(run);
}

static void fill(struct run *run, struct line *line, uint64_t most)
{
	for (uint64_t n = MIN(probe_room(line->probe), most); n && run->sent < run->limit; n--)
		send_one(run, line, 0);
	probe_flush(line->probe);
}

static void offer_room(struct run *run, struct line *line)
{
	if (!line->free)
		TAILQ_INSERT_TAIL(&run->free, line, link);
	line->free = true;
}

static void begin(struct run *run, enum phase phase, uint64_t limit, uint64_t duration_ns)
{
	const uint64_t lines = run->plan->connections;

	run->phase = phase;
	run->sent = 0;
	run->limit = limit;
	event_del(run->end);
	if (duration_ns)
		timer_set(run->end, duration_ns);
	run->start_ns = clock_ns();
	for (uint64_t i = 0; i < lines; i++) {
		/* A small count is spread over the connections, not given to the first few. */
		if (is_paced(run))
			offer_room(run, &run->lines[i]);
		else
			fill(run, &run->lines[i], limit / lines + (i < limit % lines));
	}
	if (is_paced(run))
		send_due(run);
}

static void begin_measuring(struct run *run)
{
	const struct run_plan *plan = run->plan;
	uint64_t limit = plan->count ? plan->count : UINT64_MAX;

	if (plan->rate && plan->duration_ns)
		limit = MIN(
			limit,
			MAX((uint64_t)((double)plan->rate * (double)plan->duration_ns / 1e9), 1));
	begin(run, PHASE_MEASURE, limit, plan->duration_ns);
}

static void begin_warming(struct run *run)
{
	const struct run_plan *plan = run->plan;

	run->result->connect_ns = clock_ns() - run->start_ns;
	if (plan->warmup == RUN_WARMUP_DEFAULT)
		begin(run, PHASE_WARMUP,
		      MAX(MIN(WARMUP_ECHOES, plan->count ? plan->count : UINT64_MAX),
			  plan->connections),
		      WARMUP_MS * NS_PER_MS);
	else if (plan->warmup)
		begin(run, PHASE_WARMUP, plan->warmup, 0);
	else
		begin_measuring(run);
}

static void finish_phase_if_done(struct run *run)
{
	if (run->in_flight || run->sent < run->limit)
		return;
	if (run->phase == PHASE_MEASURE)
		stop(run);
	else
		begin_measuring(run);
}

/* A paced run gets as long again, up to a second, to send what it owes: that shows a stall. */
static void on_end(evutil_socket_t fd, short what, void *argument)
{
	struct run *run = argument;

	if (is_paced(run) && run->sent < run->limit && !run->overtime) {
		run->overtime = true;
		timer_set(run->end, MIN(run->plan->duration_ns, NS_PER_S));
		return;
	}
	if (run->overtime)
		run->result->unsent = run->limit - run->sent;
	run->limit = run->sent;
	finish_phase_if_done(run);
}

void run_interrupt(struct run *run)
{
	if (!run)
		return;
	if (run->phase == PHASE_MEASURE && run->sent && run->sent < run->limit) {
		run->limit = run->sent;
		finish_phase_if_done(run);
		return;
	}
	if (run->phase != PHASE_MEASURE || !run->sent)
		fault_set(&run->result->fault, REASON_INTERRUPTED,
			  "stopped before anything was measured");
	stop(run);
}

static void on_reply(void *owner, struct probe *probe, const struct reply *reply)
{
	struct run *run = ((struct line *)owner)->run;

	run->in_flight -= reply->outcome != OUTCOME_LATE && reply->outcome != OUTCOME_DUPLICATE;
	if (run->phase == PHASE_MEASURE) {
		tally_add(&run->result->tally, reply);
	} else if (reply->outcome == OUTCOME_CORRUPT) {
		run->result->fault.stage = STAGE_ECHO;
		fault_set(&run->result->fault, REASON_CORRUPT,
			  "a reply in the warm-up is wrong from byte %u", reply->wrong_at);
		stop(run);
	}
	finish_phase_if_done(run);
}

static void on_failed(void *owner, struct probe *probe, const struct fault *fault)
{
	struct run *run = ((struct line *)owner)->run;

	if (!run->connected)
		run->result->facts = *probe_facts(probe);
	run->result->fault = *fault;
	stop(run);
}

static void on_ready(void *owner, struct probe *probe);

static void dial(struct run *run)
{
	static const struct probe_ops ops = { on_ready, on_reply, on_failed };
	struct probe_options options = run->plan->probe;

	/* The first connection has looked the name up for all. */
	if (run->connected)
		text_format(options.host, sizeof(options.host), "%s",
			    addr_host_text(&run->result->facts.address).s);
	while (run->dialed <
	       MIN(run->plan->connections, run->connected ? run->connected + DIALING_MAX : 1)) {
		struct line *line = &run->lines[run->dialed++];

		line->run = run;
		line->probe = probe_new(run->runtime->prober, &options, &ops, line);
		if (!line->probe) {
			fault_errno(&run->result->fault, -ENOMEM, "start a probe");
			stop(run);
			return;
		}
	}
}

static void on_connected(struct run *run, struct line *line)
{
	const struct probe_facts *facts = probe_facts(line->probe);

	line->connected = true;
	if (!run->connected++ || facts->depth < run->result->facts.depth)
		run->result->facts = *facts;
	if (run->connected == run->plan->connections)
		begin_warming(run);
	else
		dial(run);
}

static void on_ready(void *owner, struct probe *probe)
{
	struct line *line = owner;
	struct run *run = line->run;

	if (!line->connected) {
		on_connected(run, line);
	} else if (is_paced(run)) {
		offer_room(run, line);
		send_due(run);
	} else {
		fill(run, line, UINT64_MAX);
	}
}

static void on_draw(evutil_socket_t fd, short what, void *argument)
{
	static const char *const doing[] = { "connecting", "warming up", "measuring" };
	struct run *run = argument;
	const struct run_plan *plan = run->plan;
	double fraction = (double)run->sent / (double)MAX(run->limit, 1);
	char label[64];

	if (run->phase == PHASE_CONNECT)
		fraction = (double)run->connected / (double)plan->connections;
	if (run->phase == PHASE_MEASURE && plan->duration_ns)
		fraction = MAX(fraction,
			       (double)(clock_ns() - run->start_ns) / (double)plan->duration_ns);
	text_format(label, sizeof(label), "%s", doing[run->phase]);
	if (run->connected)
		text_append(label, sizeof(label), ", ", "%s", size_text(run->result->facts.size).s);
	progress_draw(run->progress, fraction, label);
	timer_set(run->draw, DRAW_MS * NS_PER_MS);
}

static void measure(struct run *run)
{
	struct run_result *result = run->result;

	if (run->progress->enabled)
		timer_set(run->draw, 0);
	run->start_ns = clock_ns();
	dial(run);
	if (!result->fault.reason)
		event_base_dispatch(run->runtime->base);
	progress_clear(run->progress);
	if (run->phase != PHASE_MEASURE)
		return;
	stop(run);
	/* The last echo of a schedule has its interval too. */
	if (is_paced(run))
		run->end_ns = MAX(run->end_ns, intended_ns(run, run->sent));
	result->elapsed_ns = run->end_ns - run->start_ns;
	result->tally.sent = run->sent;
	if (!result->fault.reason && !tally_is_clean(&result->tally))
		tally_explain(&result->tally, &result->fault);
	if (result->fault.reason == REASON_PACKET_LOSS && run->plan->connections > 1)
		fault_advise(
			&result->fault,
			"all connections share the daemon's datagram buffers: try one before you suspect the path");
}

void run_measure(struct runtime *runtime, const struct run_plan *plan, struct progress *progress,
		 struct run **running, struct run_result *result)
{
	struct run run = {
		.runtime = runtime, .plan = plan, .result = result, .progress = progress
	};

	memset(result, 0, sizeof(*result));
	result->fault.stage = STAGE_CONNECT;
	TAILQ_INIT(&run.free);
	run.lines = calloc(plan->connections, sizeof(*run.lines));
	run.end = evtimer_new(runtime->base, on_end, &run);
	run.pace = evtimer_new(runtime->base, on_pace, &run);
	run.draw = evtimer_new(runtime->base, on_draw, &run);
	*running = &run;
	if (run.lines && run.end && run.pace && run.draw)
		measure(&run);
	else
		fault_errno(&result->fault, -ENOMEM, "start");
	*running = NULL;
	for (uint64_t i = 0; run.lines && i < run.dialed; i++)
		probe_free(run.lines[i].probe);
	free(run.lines);
	event_drop(run.end);
	event_drop(run.pace);
	event_drop(run.draw);
}
