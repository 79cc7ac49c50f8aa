/* What one worker holds for one job: its endpoints, and its references to the job's regions.
 * All of it belongs to that worker. */
#pragma once

#include "daemon/engine/core/cmd.h"

enum {
    /* The virtual time that one byte takes at weight 1. */
    WEIGHT_SCALE = 1024
};

struct mr_ref {
    const struct region *region;
    /* Requests and chunks. The region is not retired until there are none. */
    unsigned users;
    /* By NIC; NULL where it is not registered. */
    struct fabric_mr *mrs[];
};

/* A job's standing at a scheduler (tx_sched.h). */
struct sched_entity {
    struct list in_sched, backlog;
    const struct job_ctx *job_ctx;
    uint64_t virtual_time, in_flight, progress_at;
};

/* A job's standing among those that receive on a NIC (rx_sched.h). */
struct rx_entity {
    struct list in_sched;
    struct job_ctx *job_ctx;
    uint64_t virtual_time, progress_at;
    /* Its receivers, and the messages that headers have told them to expect. */
    unsigned receivers, expecting;
};

/* Flows that wait to take a request from their rings (gate.h). */
struct gate {
    struct list flows, in_worker;
};

struct ep_slot {
    struct fabric_endpoint *endpoint;
    unsigned links;
    struct sched_entity entity;
    struct rx_entity rx_entity;
    /* For receiving and for sending. */
    struct gate gates[2];
};

struct job_worker_ctx {
    alignas(CACHE_LINE) struct map mr_refs;
    struct list flows;
    /* Writes whose lanes have closed, and which the fabric has not yet given back. */
    struct list lingering_chunks;
    struct ep_slot ep_slots[NICS_MAX];
};

static inline struct job_worker_ctx *worker_ctx_of(const struct worker *worker,
                                                   const struct job_ctx *job_ctx)
{
    return &job_ctx->worker_ctxs[worker->index];
}

/* Opens the endpoint for its first link, and closes it after its last. */
struct fabric_endpoint *ep_slot_take(struct worker *worker, struct job_ctx *job_ctx, unsigned nic,
                                     struct error *why);
void ep_slot_give_back(struct worker *worker, struct job_ctx *job_ctx, unsigned nic);

/* Handles a command whose subject is the job, and whose number is a mask of NICs. */
void mr_ref_add(struct worker_cmd *cmd);
void mr_ref_free(struct mr_ref *ref);

static inline void mr_ref_put(struct mr_ref *ref)
{
    assert(!ref || ref->users > 0);
    if (ref)
        ref->users--;
}
