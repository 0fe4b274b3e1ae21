/* One file with no script and nothing to fetch, so that it can be mailed or put in a ticket. */
#include "client/mesh/view.h"

#include <event2/http.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

enum {
	FIGURES_HOSTS_MAX = 16,
	GRID_HOSTS_MAX = 128,
	CAUSES_SHOWN = 20, /* of each verdict */
	SHADES = 6
};

static const char head[] =
	"<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
	"<meta name=viewport content='width=device-width,initial-scale=1'>\n<style>\n"
	":root{color-scheme:light dark;--page:#fff;--ink:#1b2430;--soft:#5b6675;--line:#dde2e8;"
	"--bad:#c9252d;--gap:#8a6500;--hatch:#d9b64e}\n"
	"@media(prefers-color-scheme:dark){:root{--page:#14181e;--ink:#e6eaf0;--soft:#9aa5b4;"
	"--line:#2c333d;--bad:#ff7b7b;--gap:#e3c05c;--hatch:#8a6f20}}\n"
	"body{margin:0 auto;padding:24px;max-width:1560px;background:var(--page);color:var(--ink);"
	"font:15px/1.45 system-ui,sans-serif;print-color-adjust:exact}\n"
	"h1{margin:0;font-size:24px}h2{margin:24px 0 8px;font-size:16px}\n"
	"p{margin:2px 0;color:var(--soft)}\n"
	"main{display:flex;flex-wrap:wrap-reverse;align-items:flex-end;gap:0 40px}\n"
	"#map{max-width:100%}#findings{flex:1 1 320px;max-width:760px}\n"
	"article{margin:0 0 12px;padding:2px 12px;border-left:4px solid var(--bad);"
	"overflow-wrap:anywhere}article.gap{border-color:var(--hatch)}\n"
	"article p{font-size:13px}code{color:var(--ink)}\n"
	".scroll{overflow-x:auto}table{border-spacing:2px}\n"
	"th{padding:0 6px;font-size:13px;font-weight:400;text-align:right;white-space:nowrap}\n"
	"thead th{padding:6px 0;vertical-align:bottom;text-align:center}\n"
	"thead span{writing-mode:vertical-rl;rotate:180deg;vertical-align:bottom}\n"
	"th.bad{color:var(--bad);font-weight:700}th.gap{color:var(--gap);font-weight:700}\n"
	"td{padding:0;min-width:56px;height:40px;border-radius:3px;font-size:13px;"
	"text-align:center;cursor:default}\n"
	".few thead span{writing-mode:initial;rotate:none;padding:0 6px}.few td{min-width:88px;"
	"height:56px;font-size:15px}\n"
	".dense{border-spacing:1px}.dense th,.dense td{font-size:10px;line-height:13px}\n"
	".dense td{min-width:13px;height:13px;border-radius:0}\n"
	"td[title]:hover{outline:2px solid var(--ink)}tbody tr:hover th{background:var(--line)}\n"
	".s0{background:#dcecf7}.s1{background:#b0d3ec}.s2{background:#7db4dc}"
	".s3{background:#3a7fba}.s4{background:#235f9c}.s5{background:#1a4177}\n"
	".s0,.s1,.s2{color:#10202e}.s3,.s4,.s5{color:#fff}\n"
	".broken{background:#d62f36;color:#fff;font-weight:700}\n"
	".untested{background:repeating-linear-gradient(45deg,var(--hatch) 0 1px,transparent 1px "
	"4px)}\n"
	".key{margin:6px 0 12px;font-size:12px}.key span{display:inline-block;margin-right:12px}\n"
	".key i{display:inline-block;width:13px;height:13px;margin-right:4px;vertical-align:-2px}\n"
	"</style>\n";

/* Shades are equal steps of the logarithm, wide enough that mere jitter stays pale. */
struct scale {
	double low_us, step;
};

static struct scale scale_of(const struct view *view)
{
	const double low_us = fmax((double)view->conclusion->rtt.min_ns / 1e3, 0.1);

	return (struct scale){ low_us, pow(fmax(view_rtt_us(view, 1) / low_us, 4), 1.0 / SHADES) };
}

static int shade_of(const struct scale *scale, double rtt_us)
{
	const double steps = log(rtt_us / scale->low_us) / log(scale->step);

	return (int)CLAMP(steps, 0, SHADES - 1);
}

static void write_text(FILE *out, const char *before, const char *text, const char *after)
{
	char *escaped = evhttp_htmlescape(text);

	fprintf(out, "%s%s%s", before, escaped ? escaped : "", after);
	free(escaped);
}

static void write_header(const struct view *view, FILE *out)
{
	const time_t now = time(NULL);
	char date[32];
	struct tm parts;

	strftime(date, sizeof(date), "%F %R UTC", gmtime_r(&now, &parts));
	fprintf(out, "<title>RDMA mesh: %s</title>\n<h1>%s</h1>\n<p>rdmaecho mesh, %s; %s.",
		totals_text(view).s, totals_text(view).s, date, probes_text(view).s);
	if (view->conclusion->totals[PAIR_OK])
		fprintf(out, " Round trips: median %s &micro;s, slowest %s &micro;s.",
			rtt_text(view_rtt_us(view, 0.5)).s, rtt_text(view_rtt_us(view, 1)).s);
	fputs("</p>\n", out);
}

static void write_key(const struct view *view, const struct scale *scale, FILE *out)
{
	fputs("<p class=key>", out);
	for (int shade = 0; view->conclusion->totals[PAIR_OK] && shade < SHADES; shade++)
		fprintf(out, "<span><i class=s%d></i>%s%s</span>", shade,
			rtt_text(scale->low_us * pow(scale->step, shade)).s,
			shade == SHADES - 1 ? "+ &micro;s" : "");
	fputs("<span><i class=broken></i>broken</span><span><i class=untested></i>untested</span>"
	      "</p>\n",
	      out);
}

/* A host's name stands out if it is the subject of a cause. */
static void write_name(const struct view *view, FILE *out, uint32_t host, const char *scope)
{
	const struct conclusion *conclusion = view->conclusion;
	const char *class = "";

	for (size_t i = 0; i < conclusion->count && !class[0]; i++) {
		const struct cause *cause = &conclusion->causes[i];

		if (cause->verdict != VERDICT_FABRIC && cause->verdict != VERDICT_PAIR &&
		    cause->host ==
			    (cause->verdict == VERDICT_GROUP ? conclusion->group[host] : host))
			class = cause_is_gap(cause) ? " class=gap" : " class=bad";
	}
	fprintf(out, "<th scope=%s%s>", scope, class);
	write_text(out, "<span>", matrix_name(view->matrix, host), "</span>");
}

static void write_pair(const struct matrix *matrix, const struct scale *scale, FILE *out,
		       uint32_t from, uint32_t to)
{
	const struct pair *pair = matrix_find(matrix, from, to);
	const bool figures = matrix->size <= FIGURES_HOSTS_MAX;

	if (!pair) {
		fputs("<td>", out);
		return;
	}
	write_text(out, "<td title=\"", matrix_name(matrix, from), " to ");
	write_text(out, "", matrix_name(matrix, to), ": ");
	if (pair->state == PAIR_OK) {
		fprintf(out, "%.1f &micro;s\" class=s%d>%s", pair->rtt_us,
			shade_of(scale, pair->rtt_us), figures ? rtt_text(pair->rtt_us).s : "");
		return;
	}
	write_text(out, "", pair->trouble->message, "");
	write_text(out, " [", pair->trouble->code, "]\"");
	fprintf(out, " class=%s>", pair_state_name(pair->state));
	if (pair->state == PAIR_BROKEN)
		fputs(figures ? "FAIL" : "&times;", out);
	else if (figures)
		fputc('?', out);
}

static const char *table_class(uint32_t hosts)
{
	if (hosts <= 6)
		return "few";
	return hosts <= FIGURES_HOSTS_MAX ? "some" : "dense";
}

static void write_map(const struct view *view, FILE *out)
{
	const struct matrix *matrix = view->matrix;
	const struct scale scale = scale_of(view);

	fputs("<section id=map>\n<h2>Round trip from each row to each column</h2>\n", out);
	write_key(view, &scale, out);
	fprintf(out, "<div class=scroll><table class=%s>\n<thead><tr><th>",
		table_class(matrix->size));
	for (uint32_t to = 0; to < matrix->size; to++)
		write_name(view, out, to, "col");
	fputs("\n<tbody>", out);
	for (uint32_t from = 0; from < matrix->size; from++) {
		fputs("\n<tr>", out);
		write_name(view, out, from, "row");
		for (uint32_t to = 0; to < matrix->size; to++)
			write_pair(matrix, &scale, out, from, to);
	}
	fputs("\n</table></div>\n</section>\n", out);
}

static void write_cause(const struct view *view, FILE *out, const struct cause *cause)
{
	fprintf(out, "<article%s>", cause_is_gap(cause) ? " class=gap" : "");
	write_text(out, "<b>", cause_text(view, cause).s, "</b>");
	write_text(out, "<p><code>", cause->trouble->code, "</code> ");
	write_text(out, "", cause->trouble->message, "</p>");
	write_text(out, "<p>Hint: ", cause->trouble->hint, "</p></article>\n");
}

static void write_findings(const struct view *view, FILE *out)
{
	const struct conclusion *conclusion = view->conclusion;

	fputs("<section id=findings>\n<h2>Findings</h2>\n", out);
	if (!conclusion->count)
		fputs("<p>None: every pair that was probed works.</p>\n", out);
	for (size_t at = 0, alike; at < conclusion->count; at += alike) {
		alike = causes_alike(view, &conclusion->causes[at]);
		for (size_t i = 0; i < MIN(alike, CAUSES_SHOWN); i++)
			write_cause(view, out, &conclusion->causes[at + i]);
		if (alike > CAUSES_SHOWN)
			fprintf(out, "<p>And %zu more like these; --json has them all.</p>\n",
				alike - CAUSES_SHOWN);
	}
	if (view->matrix->size > GRID_HOSTS_MAX)
		fprintf(out, "<p>The map is drawn for up to %d hosts.</p>\n", GRID_HOSTS_MAX);
	fputs("</section>\n", out);
}

void view_html(const struct view *view, FILE *out)
{
	fputs(head, out);
	write_header(view, out);
	fputs("<main>\n", out);
	if (view->matrix->size <= GRID_HOSTS_MAX)
		write_map(view, out);
	write_findings(view, out);
	fputs("</main>\n</html>\n", out);
}
