#include "fuzz.h"
#include "proto/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fault fault = { 0 }, again = { 0 };
	uint8_t bytes[WIRE_MAX];
	size_t length;

	if (reject_decode(data, size, &fault))
		return 0;
	assert(fault.reason > REASON_OK && fault.reason < REASON_COUNT &&
	       is_printable(fault.message));
	length = reject_encode(&fault, bytes);
	assert(length <= 136 && reject_decode(bytes, length, &again) == 0 &&
	       again.reason == fault.reason);
	assert(!strncmp(again.message, fault.message, strlen(again.message)));
	return 0;
}
