/* The job as the rules see it, and the verdict that they write. All of it lives in `scratch`. */
#pragma once

#include <stdbool.h>

#include "daemon/base/map.h"
#include "daemon/base/scratch.h"
#include "proto/peer.pb-c.h"

struct process {
    const Ferry__View *view;
    /* The longest wait or outage on its connections. */
    uint64_t waited_ms;
    /* Some process is stuck waiting for it. */
    bool is_awaited;
    /* It has called a collective that another rank has not. */
    bool is_ahead;
};

struct inquiry {
    struct scratch *scratch;
    Ferry__Verdict *verdict;
    uint64_t stuck_ms;
    struct process *processes;
    size_t count, edge_count;
    struct map by_key;
    /* How many are stuck. It is 0 unless one has waited for all of stuck_ms. */
    size_t stuck;
    /* Every process that any has a connection with has answered. */
    bool is_whole;
    /* A wait or a fault is going on that may yet become a stall. */
    bool is_faltering;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): these declare their first argument. */
#define EACH_PROCESS(process, inquiry)                   \
    for (struct process *process = (inquiry)->processes; \
         process < (inquiry)->processes + (inquiry)->count; process++)
#define EACH_EDGE(edge, process)                                                                \
    for (Ferry__Edge **edge##_at = (process)->view->edges, *edge;                               \
         edge##_at != (process)->view->edges + (process)->view->n_edges && (edge = *edge##_at); \
         edge##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* NULL if it has not answered. */
struct process *peer_of(const struct inquiry *inquiry, const Ferry__Edge *edge);
uint64_t stalled_ms(const struct process *process);
/* Ranks begin to wait one after another, so once the job is stuck, half its time will do. */
bool is_stuck(const struct inquiry *inquiry, const struct process *process);

static inline const Ferry__Process *name_of(const struct process *process)
{
    return process->view->names->process;
}

/* A copy in plain text. A `rank` below 0 keeps the one that it has, or else its launcher's. */
Ferry__Process *named(struct inquiry *inquiry, const Ferry__Process *who, int rank);
/* As in "rank 2 (node17, pid 4411)". */
const char *in_words(struct inquiry *inquiry, const Ferry__Process *who);
const char *time_in_words(struct inquiry *inquiry, double ms);
/* As in "63 ranks have waited 41 s". */
const char *waiters_in_words(struct inquiry *inquiry, size_t count);

/* `culprit` may be NULL. It is called once, and returns true. */
__attribute__((format(printf, 5, 6))) bool conclude(struct inquiry *inquiry, const char *verdict,
                                                    Ferry__Process *culprit, const char *next_step,
                                                    const char *summary, ...);
__attribute__((format(printf, 2, 3))) void add_evidence(struct inquiry *inquiry, const char *format,
                                                        ...);
void set_communicator(struct inquiry *inquiry, uint64_t communicator);
