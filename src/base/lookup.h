/* Name lookup through the system's resolver, off the loop. */
#pragma once

#include "base/addr.h"
#include "base/task.h"

enum {
	LOOKUP_NAME_MAX = 256,
	LOOKUP_RESULTS_MAX = 8
};

struct lookup {
	char name[LOOKUP_NAME_MAX];
	int family;
	int error; /* of getaddrinfo(), for gai_strerror() */
	size_t count;
	union addr results[LOOKUP_RESULTS_MAX];
};

/* The `run` of a task whose data is a struct lookup with `name` and `family` set. */
void lookup_run(void *data);
