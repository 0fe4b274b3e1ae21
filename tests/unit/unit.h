/* cmocka, and what the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/macro.h"

#define each_row(row, rows)                                                                        \
	for (const __typeof__((rows)[0]) *(row) = (rows); (row) < (rows) + ARRAY_SIZE(rows);       \
	     (row)++)

#define assert_contains(text, part)                                                                \
	do {                                                                                       \
		if (!strstr(text, part))                                                           \
			fail_msg("\"%s\" lacks \"%s\"", text, part);                               \
	} while (0)

/* The same numbers from the same seed, on any machine. */
static inline uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return *state ^ *state >> 32;
}
