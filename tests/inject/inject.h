/*
 * An LD_PRELOAD shim over the real stack. It is steered through, and reports in, the file named by
 * INJECT_CONTROL, which may be changed while the program runs. tests/lab/inject.py is its other
 * end.
 */
#ifndef INJECT_H
#define INJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	OPCODES = 16,
	CALL_NAME_MAX = 64
};

struct control {
	_Atomic uint64_t fail_at; /* the call that brings `calls` to this fails; 0: none */
	_Atomic uint64_t calls;
	char failed[CALL_NAME_MAX];
	char only[CALL_NAME_MAX]; /* if not empty, other calls are not counted */

	uint64_t no_srq, no_inline;
	uint64_t max_qp_wr, max_cqe, max_rd_atomic; /* 0: the device's own */

	_Atomic uint64_t flips_wanted, flips;
	_Atomic uint64_t inlined, signalled, posted[OPCODES];
};

#pragma GCC visibility push(hidden)

extern struct control *control;

/* Counts a call; if it is the one to fail, sets errno and returns true. */
bool call_fails(const char *name);
/* The same, but a call from a library is neither counted nor failed. */
bool own_call_fails(const char *name, const void *caller);
void *find_next(void *_Atomic *cache, const char *name);

#pragma GCC visibility pop

#define FAILS() own_call_fails(__func__, __builtin_return_address(0))

/* Declares `next`, the function that this one hides. */
#define DECLARE_NEXT(name)                                                                         \
	static void *_Atomic cache;                                                                \
	__typeof__(name) *const next = find_next(&cache, #name)

#endif
