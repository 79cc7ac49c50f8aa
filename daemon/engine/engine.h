/* The data path, as the control thread sees it. Every function here is the control thread's.
 *
 * Workers own what they work on, so most requests are calls: they return at once, and run later
 * on a worker. */
#pragma once

#include "daemon/base/mailbox.h"
#include "daemon/memory/copier.h"
#include "daemon/memory/region.h"
#include "proto/ring.h"

enum {
    NICS_MAX = 64,
    LATENCY_BUCKETS = 21,
    /* Bucket N holds latencies below 2^(N + LATENCY_SHIFT) ns, and the last one the rest. */
    LATENCY_SHIFT = 12,
    STAGING_PIECE = 512 << 10,
    PIECES_FOR_EACH_USE = 64,
};

#define STAGING_REGION_ID UINT32_MAX

/* Fixed once the engine exists, except that a fabric may be added before any call names it. */
struct engine_options {
    unsigned worker_count;
    struct fabric *fabrics[NICS_MAX];
    uint64_t spin, stall, chunk;
    /* Where results and reports go. */
    struct mailbox *control;
    /* NULL unless GPU memory is staged. */
    struct copier *copier;
};

struct engine {
    struct engine_options options;
    struct worker **workers;
};

struct engine_counters {
    uint64_t bytes_sent[NICS_MAX], bytes_received[NICS_MAX];
    uint64_t latency[LATENCY_BUCKETS], latency_sum;
};

/* Waits for any number of calls. `done` runs on the control thread after the last. */
struct calls {
    unsigned pending;
    bool failed;
    struct error why;
    void (*done)(struct calls *calls);
};

/* A tenant's staging region, as the workers share it (pieces.h). */
struct pieces {
    /* By use, a bit for each free piece. */
    _Atomic uint64_t free[2];
    atomic_uint kept_for_grants;
    unsigned next_for_send;
    /* The length that each receive piece was last granted for. */
    uint32_t granted[PIECES_FOR_EACH_USE];
};

/* The engine's side of a client. It may be freed once its circuits, regions and bells are gone. */
struct tenant {
    /* Each is set before a call first names that NIC. */
    struct fabric_domain *domains[NICS_MAX];
    atomic_uint weight, max_message;
    struct lodger *lodgers;
    struct pieces pieces;
};

/* One arena's bell, watched by the home worker of all its rings. */
struct doorway {
    struct arena *arena;
    int bell_fd;
    unsigned home;
    /* The home worker's. */
    struct list in_worker;
    struct map flows;
    unsigned next_summary;
};

/* Its workers do not run until threads.h starts them, or a simulation turns them. */
struct engine *engine_new(const struct engine_options *options, struct error *why);
void engine_free(struct engine *engine);
/* Adds one worker's counters to `sum`, and returns the bytes that this worker has sent. */
uint64_t engine_add_counters(const struct engine *engine, unsigned worker,
                             struct engine_counters *sum);

struct tenant *tenant_new(const struct engine *engine);
void tenant_free(struct tenant *tenant);
/* Makes the staging region's pieces available. */
void tenant_stock_pieces(struct tenant *tenant, uint64_t staging_bytes);

void engine_watch_doorway(struct engine *engine, struct doorway *doorway, struct calls *calls);
void engine_forget_doorway(struct engine *engine, struct doorway *doorway, struct calls *calls);

/* Lets rings name the region on the NICs in the mask. It may be repeated with more NICs. */
void engine_share_region(struct engine *engine, struct tenant *tenant, const struct region *region,
                         uint64_t nics, struct calls *calls);
/* Done once nothing can touch the region. Circuits that still use it report a fault. */
void engine_retire_region(struct engine *engine, struct tenant *tenant, uint32_t id,
                          struct calls *calls);
/* Done once the writes that a connection's closed circuits left behind have stopped. */
void engine_drain_connection(struct engine *engine, struct tenant *tenant, uint64_t connection,
                             struct calls *calls);
