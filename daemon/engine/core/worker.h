/* A worker's state. All of it belongs to the worker's thread, except the
 * mailbox, and the counters, which the control thread may read. */
#pragma once

#include "common/clock.h"
#include "daemon/base/pool.h"
#include "daemon/engine/core/epoch.h"

#define COUNT_UP(counter, amount) SHARED_SET(counter, (counter) + (amount))

enum {
    /* Lanes and quiesces are looked at this often in each stall period. */
    TICKS_PER_STALL = 8,
};

/* Decides whose chunk goes next on a NIC (tx_sched.h). */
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
    struct list rx_entities;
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
    /* Its turns are on the real clock, and not on a simulation's. */
    bool has_real_time;
    /* The time at the start of this turn, and that of the last turn that saw traffic. */
    uint64_t now, active_at;
    /* When a job last posted a request to it. */
    uint64_t posted_at;
    uint64_t tick_at;
    /* An epoll set of the doorbells' eventfds. */
    int doorbells_fd;

    struct lane_table lanes;
    struct list doorbells, hot_flows, starved_flows, gates;
    struct list polled_nics, backlogged_scheds;
    struct list due_coalescers, blocked_lanes, watched_lanes, quiesces;
    struct pool chunks, sends, groups, spans, receives;
    struct worker_nic nics[NICS_MAX];
    alignas(8) uint8_t packet[FABRIC_LONG_PACKET_MAX];

    struct engine_counters counters;
    uint64_t bytes_posted;
};

/* For timing, since `now` stands still for a whole turn. */
static inline uint64_t worker_exact_time(const struct worker *worker)
{
    return worker->has_real_time ? clock_now() : worker->now;
}

static inline void lane_watch(struct worker *worker, struct lane *lane)
{
    list_ensure(&worker->watched_lanes, &lane->in_watched);
}
