/* What each trial sends, and how long it waits, given all that is known so far. Pure. */
#pragma once

#include "client/doctor/trial.h"

/* How long silence must last to count: several RC retries, and many times the slowest answer. */
uint64_t plan_patience(const struct facts *facts);

/* Returns false if there is no point in that trial. */
bool plan_trial(const struct facts *facts, enum trial_id id, struct trial_plan *plan);
