#include "client/report.h"

#include <stdio.h>

#include "base/json.h"

enum exit_status report_status(const struct fault *fault)
{
	if (!fault->reason)
		return EXIT_INTACT;
	return fault->local || fault->reason == REASON_USAGE ? EXIT_LOCAL : EXIT_BROKEN;
}

void report_fault(const struct fault *fault)
{
	fflush(stdout);
	if (fault->reason == REASON_USAGE)
		fprintf(stderr, "rdmaecho: %s\n", fault->message);
	else
		fprintf(stderr, "rdmaecho: %s: %s [%s]\n", stage_name(fault->stage), fault->message,
			reason_code(fault->reason));
	fprintf(stderr, "hint: %s\n", fault_hint(fault));
}

struct json_object *report_begin(const struct fault *fault)
{
	struct json_object *object = json_object_new_object();

	json_put_bool(object, "ok", !fault->reason);
	if (fault->reason)
		json_put(object, "error", fault_json(fault));
	return object;
}

void report_json(struct json_object *object)
{
	puts(json_line(object));
	json_object_put(object);
}

enum exit_status report_failure(bool json, const struct fault *fault)
{
	if (json)
		report_json(report_begin(fault));
	else
		report_fault(fault);
	return report_status(fault);
}

void report_ends(const struct probe_facts *facts)
{
	printf("local:  %s\n", endpoint_text(&facts->local).s);
	printf("remote: %s\n", endpoint_text(&facts->remote).s);
}
