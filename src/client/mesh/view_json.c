/* The long lists are written an entry at a time: as json-c objects they would not fit. */
#include "client/mesh/view.h"

#include "base/json.h"

static void put_trouble(struct json_object *parent, const struct trouble *trouble,
			const char *message)
{
	struct json_object *error = json_put_object(parent, "error");

	json_put_string(error, "stage", trouble->stage);
	json_put_string(error, "code", trouble->code);
	json_put_string(error, "message", message);
	json_put_string(error, "hint", trouble->hint);
}

static void put_hosts(const struct view *view, const struct cause *cause, struct json_object *list)
{
	const struct matrix *matrix = view->matrix;

	if (cause->verdict != VERDICT_FABRIC)
		json_put_string(list, NULL, matrix_name(matrix, cause->host));
	if (cause->verdict == VERDICT_PAIR)
		json_put_string(list, NULL, matrix_name(matrix, cause->peer));
	if (cause->verdict != VERDICT_GROUP)
		return;
	for (uint32_t host = cause->host + 1; host < matrix->size; host++)
		if (view->conclusion->group[host] == cause->host)
			json_put_string(list, NULL, matrix_name(matrix, host));
}

static struct json_object *cause_json(const struct view *view, const struct cause *cause)
{
	struct json_object *entry = json_object_new_object();

	json_put_string(entry, "kind", verdict_name(cause->verdict));
	put_hosts(view, cause, json_put_array(entry, "hosts"));
	json_put_uint(entry, "pairs", cause->pairs);
	json_put_string(entry, "message", cause_text(view, cause).s);
	put_trouble(entry, cause->trouble, cause->trouble->message);
	return entry;
}

static struct json_object *cell_json(const struct matrix *matrix, const struct cell *cell)
{
	struct json_object *entry = json_object_new_object();

	json_put_string(entry, "from", matrix_name(matrix, cell->from));
	json_put_string(entry, "to", matrix_name(matrix, cell->to));
	json_put_string(entry, "state", pair_state_name(cell->pair->state));
	if (cell->pair->state == PAIR_OK)
		json_put_real(entry, "rtt_us", cell->pair->rtt_us, 1);
	else
		put_trouble(entry, cell->pair->trouble, cell->pair->trouble->message);
	return entry;
}

static struct json_object *head_json(const struct view *view)
{
	const struct conclusion *conclusion = view->conclusion;
	struct json_object *head = json_object_new_object(), *hosts, *totals;

	json_put_bool(head, "ok", !conclusion->count && !view->failure);
	if (view->failure)
		json_put(head, "error", fault_json(view->failure));
	else if (conclusion->count)
		put_trouble(head, conclusion->causes->trouble,
			    cause_text(view, conclusion->causes).s);
	json_put_string(head, "mode", mode_name(view->probe->mode));
	hosts = json_put_array(head, "hosts");
	for (uint32_t host = 0; host < view->matrix->size; host++)
		json_put_string(hosts, NULL, matrix_name(view->matrix, host));
	json_put_uint(head, "peers", view->matrix->peers);
	totals = json_put_object(head, "totals");
	for (enum pair_state state = 0; state < PAIR_STATE_COUNT; state++)
		json_put_uint(totals, pair_state_name(state), conclusion->totals[state]);
	json_put(head, "rtt_us", histogram_json(&conclusion->rtt));
	return head;
}

static void write_entry(FILE *out, bool first, struct json_object *entry)
{
	fprintf(out, "%s%s", first ? "" : ",", json_line(entry));
	json_object_put(entry);
}

void view_json(const struct view *view, FILE *out)
{
	struct json_object *head = head_json(view);

	fputc('{', out);
	if (head) {
		json_object_object_foreach(head, key, value)
			fprintf(out, "\"%s\":%s,", key, json_line(value));
	}
	json_object_put(head);
	fputs("\"findings\":[", out);
	for (size_t i = 0; i < view->conclusion->count; i++)
		write_entry(out, !i, cause_json(view, &view->conclusion->causes[i]));
	if (!view->brief) {
		fputs("],\"pairs\":[", out);
		for (struct cell cell = { 0 }; matrix_next(view->matrix, &cell);)
			write_entry(out, cell.pair == view->matrix->pairs,
				    cell_json(view->matrix, &cell));
	}
	fputs("]}\n", out);
}
