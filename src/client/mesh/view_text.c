#include "client/mesh/view.h"

#include <string.h>

enum {
	FIGURES_HOSTS_MAX = 12,
	GRID_HOSTS_MAX = 64,
	FIGURE_WIDTH = 7,
	CAUSES_SHOWN = 8, /* of each verdict */
	SLOW_FACTOR = 3
};

enum look {
	LOOK_NONE,
	LOOK_OK,
	LOOK_SLOW,
	LOOK_BROKEN,
	LOOK_UNTESTED
};

static const struct {
	const char *colour; /* an SGR parameter */
	const char *mark;
	const char *word; /* NULL: the round trip */
} looks[] = {
	[LOOK_NONE] = { "2", " ", "-" },      [LOOK_OK] = { "32", ".", NULL },
	[LOOK_SLOW] = { "33", "o", NULL },    [LOOK_BROKEN] = { "1;31", "X", "FAIL" },
	[LOOK_UNTESTED] = { "36", "?", "?" },
};

static void paint(const struct view *view, FILE *out, enum look look, int width, const char *text)
{
	if (view->colour)
		fprintf(out, "\033[%sm%*s\033[m", looks[look].colour, width, text);
	else
		fprintf(out, "%*s", width, text);
}

static enum look look_of(const struct pair *pair, double slow_us)
{
	if (!pair)
		return LOOK_NONE;
	if (pair->state == PAIR_OK)
		return pair->rtt_us > slow_us ? LOOK_SLOW : LOOK_OK;
	return pair->state == PAIR_BROKEN ? LOOK_BROKEN : LOOK_UNTESTED;
}

static bool has_figures(const struct matrix *matrix)
{
	return matrix->size <= FIGURES_HOSTS_MAX;
}

static void show_heading(const struct matrix *matrix, FILE *out, int name_width)
{
	const uint32_t step = has_figures(matrix) ? 1 : 5;

	if (has_figures(matrix))
		fputs("Median round trip in us, from each row to each column; ? is untested.\n",
		      out);
	else
		fprintf(out,
			"From each row to each column: . ok, o over %d times the median, X broken, ? untested.\n",
			SLOW_FACTOR);
	fprintf(out, "\n   %*s ", name_width, "");
	for (uint32_t number = step; number <= matrix->size; number += step)
		fprintf(out, "%*u", has_figures(matrix) ? FIGURE_WIDTH : (int)step, number);
	fputc('\n', out);
}

static void show_pair(const struct view *view, FILE *out, const struct pair *pair, double slow_us)
{
	const enum look look = look_of(pair, slow_us);

	if (!has_figures(view->matrix))
		paint(view, out, look, 1, looks[look].mark);
	else if (pair && pair->state == PAIR_OK)
		paint(view, out, look, FIGURE_WIDTH, rtt_text(pair->rtt_us).s);
	else
		paint(view, out, look, FIGURE_WIDTH, looks[look].word);
}

static void show_grid(const struct view *view, FILE *out)
{
	const struct matrix *matrix = view->matrix;
	const double slow_us = SLOW_FACTOR * view_rtt_us(view, 0.5);
	int name_width = 0;

	for (uint32_t host = 0; host < matrix->size; host++)
		name_width = MAX(name_width, (int)strlen(matrix_name(matrix, host)));
	show_heading(matrix, out, name_width);
	for (uint32_t from = 0; from < matrix->size; from++) {
		fprintf(out, "%2u %-*s ", from + 1, name_width, matrix_name(matrix, from));
		for (uint32_t to = 0; to < matrix->size; to++)
			show_pair(view, out, matrix_find(matrix, from, to), slow_us);
		fputc('\n', out);
	}
	fputc('\n', out);
}

static void show_rtt(const struct view *view, FILE *out)
{
	struct cell slowest = { 0 };

	for (struct cell cell = { 0 }; matrix_next(view->matrix, &cell);)
		if (cell.pair->state == PAIR_OK &&
		    (!slowest.pair || cell.pair->rtt_us > slowest.pair->rtt_us))
			slowest = cell;
	if (slowest.pair)
		fprintf(out,
			"rtt min/p50/p99/max = %.1f/%.1f/%.1f/%.1f us, slowest from %s to %s\n",
			(double)view->conclusion->rtt.min_ns / 1e3, view_rtt_us(view, 0.5),
			view_rtt_us(view, 0.99), slowest.pair->rtt_us,
			matrix_name(view->matrix, slowest.from),
			matrix_name(view->matrix, slowest.to));
}

/* Causes of one verdict. Those in a row that share a hint get it once, after the last. */
static void show_causes(const struct view *view, FILE *out, const struct cause *causes,
			size_t count)
{
	const size_t shown = MIN(count, CAUSES_SHOWN);

	fputc('\n', out);
	for (size_t i = 0; i < shown; i++) {
		const struct trouble *trouble = causes[i].trouble;

		paint(view, out, cause_is_gap(causes) ? LOOK_UNTESTED : LOOK_BROKEN, 0,
		      verdict_name(causes->verdict));
		fprintf(out, ": %s\n  %s [%s]\n", cause_text(view, &causes[i]).s, trouble->message,
			trouble->code);
		if (i + 1 == shown || strcmp(trouble->hint, causes[i + 1].trouble->hint) != 0)
			fprintf(out, "  hint: %s\n", trouble->hint);
	}
	if (count > shown)
		fprintf(out, "and %zu more like these; --json has them all\n", count - shown);
}

void view_text(const struct view *view, FILE *out)
{
	const struct conclusion *conclusion = view->conclusion;

	if (!view->brief && view->matrix->size <= GRID_HOSTS_MAX)
		show_grid(view, out);
	fprintf(out, "%s (%s)\n", totals_text(view).s, probes_text(view).s);
	show_rtt(view, out);
	for (size_t at = 0, alike; at < conclusion->count; at += alike) {
		alike = causes_alike(view, &conclusion->causes[at]);
		show_causes(view, out, &conclusion->causes[at], alike);
	}
}
