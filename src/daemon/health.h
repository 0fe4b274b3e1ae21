/*
 * Whether the daemon can be trusted to answer, and if not, why. It remembers the ports that have
 * worked, since one that was never cabled is no fault and one that goes down is.
 */
#pragma once

#include "base/macro.h"

struct daemon;
struct health;

/* The numbers are the exit status of `rdmaechoctl health`. */
enum health_state {
	HEALTH_HEALTHY,
	HEALTH_DEGRADED,
	HEALTH_NOT_SERVING
};

struct verdict {
	enum health_state state;
	char text[512];
};

struct health *health_new(struct daemon *daemon);
void health_free(struct health *health);

/* Judges again, and tells the log and systemd of a change. `trouble` is a device's, or "". */
void health_update(struct health *health, const char *trouble);

/* Takes the ports as they are now for normal. */
void health_forget(struct health *health);

struct verdict health_verdict(const struct health *health);
const char *health_state_name(enum health_state state);

/* Adds a reason, and makes the state at least as bad as `state`. */
PRINTF(3, 4)
void health_complain(struct verdict *verdict, enum health_state state, const char *format, ...);
