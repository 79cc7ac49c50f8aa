/* A worker, and the calls that reach it. All of it belongs to the worker's thread, except the
 * mailbox, and the counters, which the control thread may read. */
#pragma once

#include <poll.h>

#include "common/clock.h"
#include "daemon/base/pool.h"
#include "daemon/engine/conn_epoch.h"

#define COUNT_UP(counter, amount) SHARED_SET(counter, (counter) + (amount))

enum {
    /* Lanes and quiesces are looked at this often in each stall period. */
    TICKS_PER_STALL = 8,
    WORKER_WAIT_FDS = NICS_MAX + 2,
};

/* Decides whose chunk goes next on a NIC (scheduler.h). */
struct tx_sched {
    struct list entities;
    struct list in_backlogged;
    uint64_t virtual_time;
};

struct worker_nic {
    struct fabric_queue *queue;
    unsigned endpoints;
    struct list in_polled;
    struct tx_sched sched;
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
    /* An epoll set of the doorbells' eventfds. */
    int doorbells_fd;

    struct lane_table lanes;
    struct list doorbells, hot_flows, starved_flows;
    struct list polled_nics, backlogged_scheds;
    struct list due_coalescers, blocked_lanes, watched_lanes, quiesces;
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
struct worker_cmd {
    struct message message;
    struct worker *worker;
    struct completion *completion;
    void (*handle)(struct worker_cmd *cmd);
    void *subject;
    const struct region *region;
    uint64_t number;
    /* Set by a handler that fails. */
    struct error why;
};

/* Sends a copy of `call`, which has `handle` and its arguments set. The control thread. */
void cmd_submit(struct engine *engine, unsigned worker, const struct worker_cmd *cmd,
                struct completion *completion);
void cmd_finish(struct worker_cmd *cmd);

/* Tell the control thread about an epoch. Any worker that has a part of it. */
__attribute__((format(printf, 4, 5))) void conn_epoch_fail(struct worker *worker,
                                                           struct conn_epoch *epoch,
                                                           enum failure failure, const char *format,
                                                           ...);
void lane_fault(struct worker *worker, struct lane *lane, bool suspect, const char *why);
void lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip);
