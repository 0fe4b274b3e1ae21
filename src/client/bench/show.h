/* A benchmark's results as a table, as a drawn histogram, and as JSON. */
#pragma once

#include "client/bench/run.h"

void show_heading(const struct run_plan *plan, const struct run_result *first);
void show_row(const struct run_result *result);
void show_histogram(const struct run_result *result);

/* What the reader must know to trust the row: a depth that was not granted, echoes never sent. */
void show_caveats(const struct run_plan *plan, const struct run_result *result);

struct json_object *show_json(const struct run_plan *plan, const struct run_result *result);
