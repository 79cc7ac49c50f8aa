/* What one worker holds for one tenant: its endpoints, and its views of the tenant's regions.
 * All of it belongs to that worker. */
#pragma once

#include "daemon/engine/worker.h"

struct view {
    const struct region *region;
    /* Requests and chunks. The region is not retired until there are none. */
    unsigned users;
    /* By NIC; NULL where it is not registered. */
    struct fabric_mr *mrs[];
};

/* A tenant's standing at a gate (gate.h). */
struct share {
    struct list in_gate, backlog;
    const struct tenant *tenant;
    uint64_t virtual_time, in_flight, progress_at;
};

struct port {
    struct fabric_endpoint *endpoint;
    unsigned links;
    struct share share;
};

struct lodger {
    alignas(CACHE_LINE) struct map views;
    struct list flows;
    /* Writes whose lanes have closed, and which the fabric has not yet given back. */
    struct list lingering_chunks;
    struct port ports[NICS_MAX];
};

static inline struct lodger *lodger_of(const struct worker *worker, const struct tenant *tenant)
{
    return &tenant->lodgers[worker->index];
}

/* Opens the endpoint for its first link, and closes it after its last. */
struct fabric_endpoint *port_take(struct worker *worker, struct tenant *tenant, unsigned nic,
                                  struct error *why);
void port_give_back(struct worker *worker, struct tenant *tenant, unsigned nic);

/* Finishes the retirements and drains that have nothing more to wait for. */
void drains_check(struct worker *worker);
/* Cancels the writes that have kept one waiting too long. */
void drains_tick(struct worker *worker);
/* Sees to it that the connection's lingering writes, of which there is at least one, end. */
void drains_reclaim(struct worker *worker, struct lodger *lodger, uint64_t connection);

static inline void view_put(struct view *view)
{
    if (view)
        view->users--;
}
