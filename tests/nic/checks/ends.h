/* Two ends on two nodes, through the verbs alone, for the emulator's own tests. One thread. */
#pragma once

#include "tests/integration/harness/check.h"
#include "tests/nic/control.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define nic_test(name) cmocka_unit_test_teardown(name, ends_tear_down)

#define A "0/mlx5_0"
#define B "1/mlx5_0"

enum {
    BYTES = 1 << 20,
    DEPTH = 8,
    INLINE_BYTES = 64,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
    TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    TO_RTS = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC,
};

struct end {
    struct ibv_context *context;
    struct ibv_comp_channel *channel;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    /* BYTES of shared memory, with ALL_ACCESS. */
    uint8_t *memory;
    struct ibv_mr *mr;
    /* How it will connect; a test may change this before it connects. */
    struct ibv_qp_attr attr;
};

/* On nodes 0 and 1. Only `b` has a shared receive queue. */
extern struct end a, b;

/* Starts a fabric, opens both ends and aims them at each other. */
void ends_open(const char *machine, const char *options);
void ends_connect(void);
/* Both of those, on InfiniBand. */
void ends_start(void);
/* New queue pairs, aimed at each other. */
void ends_renew(void);
/* Closes what is open and stops the fabric, which fails the test after a violation. */
int ends_tear_down(void **state);

struct ibv_context *open_nic(unsigned node, const char *name);
void end_open(struct end *end, unsigned node);
void end_close(struct end *end);
void end_aim(struct end *end, const struct end *peer);
int end_move(struct end *end, enum ibv_qp_state to, int mask);
void end_connect(struct end *end);

/* A signalled request for the first `length` bytes of both ends. Its piece lasts until the next. */
struct ibv_send_wr plan(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length);
int post(const struct end *from, struct ibv_send_wr request);
int post_receive(const struct end *end, uint64_t id, uint32_t length);
struct ibv_wc await_completion(const struct end *end);
/* Posts it, and returns its status. */
enum ibv_wc_status carry_out(const struct end *from, struct ibv_send_wr request);
/* A plain write from `a`. */
enum ibv_wc_status write_some(uint32_t length);
/* Skips other events, and acknowledges all. */
struct ibv_async_event await_event(const struct end *end, enum ibv_event_type type);
bool is_readable(int fd);
void expect_violation(const char *words);
void fill(uint8_t *bytes, size_t size);
