#include "proto/control.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct control_request request;
	struct fault fault = { 0 };
	char *line;

	if (control_parse((const char *)data, size, &request, &fault)) {
		assert(fault.message[0] && is_printable(fault.message));
		return 0;
	}
	line = as_string(data, size);
	assert(size <= CONTROL_LINE_MAX && request.command < COMMAND_COUNT);
	assert(strcasestr(line, command_infos[request.command].name));
	free(line);
	return 0;
}
