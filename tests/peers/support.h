/*
 * What the peers share. They stand for other people's programs, so they use nothing under src/.
 * A local failure ends the process with status 2, and exit frees what they hold.
 */
#ifndef PEERS_SUPPORT_H
#define PEERS_SUPPORT_H

#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define DEFAULT_PORT "18507"

enum {
	EXIT_LOCAL = 2,
	CM_TIMEOUT_MS =
		4000, /* ARP gives up after 3 s, and a reply that the CM misses costs all of it */
	RETRY_MAX = 7,
	POLL_BATCH = 16
};

struct bytes {
	size_t length;
	uint8_t data[UINT8_MAX];
	bool given;
};

/* A row sets one of the four; a number or text that is not given keeps its value. */
struct setting {
	const char *name;
	const char *help;
	bool *flag;
	int64_t *number;
	const char **text;
	struct bytes *hex;
};

/* Returns the one operand, or NULL if there is none. */
const char *parse_settings(int argc, char **argv, const struct setting *rows, size_t count);

void bytes_set(struct bytes *bytes, const void *data, size_t length);
/* Prints `, "name": "hex"`, with null for bytes that were never set. */
void bytes_print(const char *name, const struct bytes *bytes);

void must_succeed(int status, const char *call);
void *must_exist(void *object, const char *call);
int64_t now_ns(void);
struct sockaddr *resolve(const char *host, const char *port);

struct ibv_mr *new_region(struct ibv_pd *pd, size_t length, unsigned int access);
void free_region(struct ibv_mr *region);
struct ibv_cq *new_armed_cq(struct ibv_comp_channel *channel, int64_t entries, void *owner);
/* Blocks for the channel's next event; returns its CQ, acknowledged and armed again. */
struct ibv_cq *next_cq(struct ibv_comp_channel *channel);
int new_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_cq *cq, int64_t depth);
struct rdma_conn_param conn_param(const struct bytes *private_data);

struct ibv_sge slice(const struct ibv_mr *region, int64_t offset, int64_t length);
void post_recv(struct ibv_qp *qp, uint64_t wr_id, struct ibv_sge sge);
/* Signalled, alone and never inline. immediate, in network order, may be NULL. */
void post_send(struct ibv_qp *qp, uint64_t wr_id, struct ibv_sge sge, const uint32_t *immediate);

#endif
