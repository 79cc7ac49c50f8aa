/* A worker, and the calls that reach it. All of it belongs to the worker's thread, except the
 * mailbox, and the counters, which the control thread may read. */
#pragma once

#include <poll.h>

#include "common/clock.h"
#include "daemon/base/pool.h"
#include "daemon/engine/circuit.h"

#define COUNT_UP(counter, amount) SHARED_SET(counter, (counter) + (amount))

enum {
    /* Lanes and drains are looked at this often in each stall period. */
    TICKS_PER_STALL = 8,
    WORKER_WAIT_FDS = NICS_MAX + 2,
};

/* Decides whose chunk goes next on a NIC (gate.h). */
struct gate {
    struct list shares;
    struct list in_backlogged;
    uint64_t virtual_time;
};

struct worker_nic {
    struct fabric_queue *queue;
    unsigned endpoints;
    struct list in_polled;
    struct gate gate;
};

/* Lanes by id. An id is used again only once no completion can name its last lane. */
struct lane_table {
    struct lane_entry {
        struct lane *lane;
        uint32_t next;
    } * entries;
    uint32_t capacity, used;
    /* Chains through `next`; id 0 is never given out, and ends them. */
    uint32_t free, cooling;
};

struct worker {
    /* Other threads write to it, so it has a line to itself. */
    alignas(CACHE_LINE) struct mailbox mailbox;
    char rest_of_line[CACHE_LINE - sizeof(struct mailbox)];
    struct engine *engine;
    unsigned index;
    /* The time at the start of this turn, and that of the last turn that saw traffic. */
    uint64_t now, active_at;
    uint64_t tick_at;
    /* An epoll set of the doorways' eventfds. */
    int bells_fd;

    struct lane_table lanes;
    struct list doorways, hot_flows, starved_flows;
    struct list polled_nics, backlogged_gates;
    struct list due_outboxes, blocked_lanes, watched_lanes, drains;
    struct pool chunks, sends, groups, spans, receives;
    struct worker_nic nics[NICS_MAX];
    alignas(8) uint8_t packet[FABRIC_PACKET_MAX];

    struct engine_counters counters;
    uint64_t bytes_posted;
};

struct worker *worker_new(struct engine *engine, unsigned index, struct error *why);
void worker_free(struct worker *worker);
/* Does whatever can be done without waiting. False if there was nothing. */
bool worker_turn(struct worker *worker, uint64_t now);
/* Returns the time until which the worker may sleep, or 0 if it may not. After either, and before
 * its next turn, it calls worker_woke. */
uint64_t worker_prepare_sleep(struct worker *worker);
unsigned worker_wait_fds(const struct worker *worker, struct pollfd fds[WORKER_WAIT_FDS]);
void worker_woke(struct worker *worker);
struct fabric_queue *worker_queue(struct worker *worker, unsigned nic, struct error *why);

/* A request from the control thread. Its handler must come to call_finish, now or later. */
struct call {
    struct message message;
    struct worker *worker;
    struct calls *calls;
    void (*handle)(struct call *call);
    void *subject;
    const struct region *region;
    uint64_t number;
    /* Set by a handler that fails. */
    struct error why;
};

/* Sends a copy of `call`, which has `handle` and its arguments set. The control thread. */
void call_worker(struct engine *engine, unsigned worker, const struct call *call,
                 struct calls *calls);
void call_finish(struct call *call);

/* Tell the control thread about a circuit. Any worker that has a part of it. */
__attribute__((format(printf, 4, 5))) void circuit_fail(struct worker *worker,
                                                        struct circuit *circuit,
                                                        enum failure failure, const char *format,
                                                        ...);
void circuit_lane_fault(struct worker *worker, struct lane *lane, bool suspect, const char *why);
void circuit_lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip);
