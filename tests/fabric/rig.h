/* Two ends of a fabric, driven from one thread, and what each has seen. One rig to a program. */
#pragma once

#include "tests/fabric/check.h"

enum {
    MEMORY_SIZE = 16 << 20,
    IMMEDIATES = 1024,
};

/* A worker with one client on one NIC. */
struct end {
    struct discovered_nic *nic;
    struct fabric_domain *domain;
    struct fabric_queue *queue;
    struct fabric_endpoint *endpoint;
    /* MEMORY_SIZE bytes of a memfd. */
    int memory_fd;
    uint8_t *memory;
    struct fabric_mr *mr;

    /* Every packet must be one from rig_send. */
    unsigned packets;
    uint64_t packet_bytes;
    unsigned landings;
    /* By immediate, modulo IMMEDIATES. */
    unsigned landed[IMMEDIATES];
    uint32_t last_immediate, last_length;
    /* Writes and flushes. */
    unsigned posted, done, failed;
};

/* One end of a link. */
struct side {
    struct end *end;
    struct fabric_link *link;
    struct fabric_address address;
    bool broken, unreachable;
    struct error error;
    /* A call on the link has yet to settle; and why the last one failed. */
    bool settling;
    struct error refusal;
};

struct pair {
    struct side writer, target;
};

extern const struct fabric_ops *ops;
extern struct end *near, *far;
/* For the links that are opened next. */
extern bool with_boards;

/* With no arguments it is TCP on loopback. `ipv6` is the same on ::1, and `legacy` with the links
 * that old daemons get. Otherwise they are verbs or libfabric, and two NICs.
 * FERRY_TEST_FILTER may hold a pattern for the tests' names. Returns main's status. */
int rig_run(int argc, char **argv, const char *name, const struct CMUnitTest *tests, size_t count);

#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
/* Also checks that every post got exactly one FABRIC_DONE. */
int rig_tear_down(void **state);

/* The link is closed by rig_tear_down, unless the test does it. */
void rig_open(struct side *side, struct end *end, enum fabric_role role);
void rig_join(struct pair *pair);
struct pair *rig_pair(struct end *writer, struct end *target);
struct pair *rig_new_pair(void);
void rig_close(struct side *side, bool fence);

/* Returns how many events there were. */
unsigned rig_poll(struct end *end, unsigned capacity);
/* Polls both ends once. Fails the test if it has been waiting for far too long. */
void rig_turn(void);
void rig_turn_for(unsigned milliseconds);
#define RIG_UNTIL(condition) \
    while (!(condition))     \
    rig_turn()

/* These try again until the post is taken or fails. */
enum fabric_post rig_send(struct side *side, uint32_t length);
enum fabric_post rig_write(struct pair *pair, uint64_t offset, uint32_t length, uint32_t immediate);
/* From and to `offset`, for a test to change and post. */
struct fabric_write rig_plan(struct pair *pair, uint64_t offset, uint32_t length);
enum fabric_post rig_post(struct pair *pair, const struct fabric_write *write);
/* Passes a write and a packet each way. */
void rig_prove(struct pair *pair);

/* Of the links that the rig opens. */
struct fabric_traits rig_traits(void);
bool rig_is_tcp(void);
/* TCP, and not through libfabric. */
bool rig_is_own_tcp(void);
bool rig_is_verbs(void);
/* Says so if it returns true. meson would take cmocka's own skip for a failure. */
bool rig_skips(bool skips, const char *test, const char *why);
