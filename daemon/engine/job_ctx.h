/* What one worker holds for one job: its endpoints, and its references of the job's regions.
 * All of it belongs to that worker. */
#pragma once

#include "daemon/engine/worker.h"

struct mr_ref {
    const struct region *region;
    /* Requests and chunks. The region is not retired until there are none. */
    unsigned users;
    /* By NIC; NULL where it is not registered. */
    struct fabric_mr *mrs[];
};

/* A job's standing at a scheduler (scheduler.h). */
struct sched_entity {
    struct list in_sched, backlog;
    const struct job_ctx *job_ctx;
    uint64_t virtual_time, in_flight, progress_at;
};

struct ep_slot {
    struct fabric_endpoint *endpoint;
    unsigned links;
    struct sched_entity entity;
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

/* Finishes the retirements and quiesces that have nothing more to wait for. */
void quiesces_check(struct worker *worker);
/* Cancels the writes that have kept one waiting too long. */
void quiesces_tick(struct worker *worker);
/* Sees to it that the connection's lingering writes, of which there is at least one, end. */
void quiesce_reclaim(struct worker *worker, struct job_worker_ctx *worker_ctx, uint64_t connection);

static inline void mr_ref_put(struct mr_ref *ref)
{
    if (ref)
        ref->users--;
}
