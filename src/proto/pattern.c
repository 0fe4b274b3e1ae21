#include "proto/pattern.h"

#include <endian.h>
#include <string.h>

/* Odd, so that even the first byte goes through all its values before it repeats. */
#define ECHO_STEP UINT64_C(0xd1342543de82ef95)
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)

void pattern_fill(void *data, size_t size, uint64_t run, uint64_t echo)
{
	uint64_t word = run + echo * ECHO_STEP;
	uint8_t *bytes = data;
	size_t at = 0;

	for (; at + sizeof(word) <= size; at += sizeof(word), word += WORD_STEP) {
		const uint64_t little = htole64(word);

		memcpy(bytes + at, &little, sizeof(little));
	}
	for (; at < size; at++, word >>= 8)
		bytes[at] = (uint8_t)word;
}

size_t pattern_check(const void *data, size_t size, uint64_t run, uint64_t echo)
{
	uint64_t word = run + echo * ECHO_STEP, found;
	const uint8_t *bytes = data;
	size_t at = 0;

	for (; at + sizeof(word) <= size; at += sizeof(word), word += WORD_STEP) {
		memcpy(&found, bytes + at, sizeof(found));
		if (le64toh(found) != word)
			break;
	}
	for (; at < size && bytes[at] == (uint8_t)word; word >>= 8)
		at++;
	return at;
}
