/* One end of a path as the wire describes it: plain values, no verbs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/addr.h"

struct json_object;

enum {
	DEVICE_NAME_MAX = 64,
	GID_INDEX_ANY = 0xffff
};

/* What carries the packets. The numbers are on the wire. */
enum fabric {
	FABRIC_UNKNOWN,
	FABRIC_IB,
	FABRIC_ROCE_V1,
	FABRIC_ROCE_V2,
	FABRIC_IWARP,
	FABRIC_COUNT
};

struct endpoint {
	char device[DEVICE_NAME_MAX];
	uint8_t gid[16];
	enum fabric fabric;
	uint16_t gid_index;
	uint16_t lid;
	uint16_t pkey;
	uint16_t mtu; /* the port's active RDMA MTU, in bytes */
	uint8_t port;
	uint8_t tos;
};

/* A wish for an end: "" is any device, 0 any port, GID_INDEX_ANY any GID. */
struct pin {
	char device[DEVICE_NAME_MAX];
	uint16_t gid_index;
	uint8_t port;
};

#define PIN_NONE ((struct pin){ .gid_index = GID_INDEX_ANY })

bool pin_is_set(const struct pin *pin);
struct pin pin_of(const struct endpoint *endpoint);

const char *fabric_name(enum fabric fabric);
bool fabric_is_roce(enum fabric fabric);
struct addr_text gid_text(const uint8_t gid[16]);

struct endpoint_text {
	char s[192];
};

/* "rxe0 port 1, GID 1 ::ffff:192.0.2.1 (RoCE v2), MTU 4096" */
struct endpoint_text endpoint_text(const struct endpoint *endpoint);
struct json_object *endpoint_json(const struct endpoint *endpoint);
