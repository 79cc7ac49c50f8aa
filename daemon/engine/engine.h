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
    STAGING_BUFFER_SIZE = 512 << 10,
    STAGING_BUFFERS_PER_USE = 64,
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
struct completion {
    unsigned pending;
    bool failed;
    struct error why;
    void (*done)(struct completion *completion);
};

/* A job's staging region, as the workers share it (staging buffers.h). */
struct staging_pool {
    /* By use, a bit for each free staging buffer. */
    _Atomic uint64_t free[2];
    atomic_uint kept_for_grants;
    unsigned next_for_send;
    /* The length that each receive staging buffer was last granted for. */
    uint32_t granted[STAGING_BUFFERS_PER_USE];
};

/* The engine's side of a client. It may be freed once its epochs, regions and doorbells are gone.
 */
struct job_ctx {
    /* Each is set before a call first names that NIC. */
    struct fabric_domain *domains[NICS_MAX];
    atomic_uint weight, max_message;
    struct job_worker_ctx *worker_ctxs;
    struct staging_pool staging_pool;
};

/* One arena's doorbell, watched by the home worker of all its rings. */
struct doorbell_watch {
    struct arena *arena;
    int doorbell_fd;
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

struct job_ctx *job_ctx_new(const struct engine *engine);
void job_ctx_free(struct job_ctx *job_ctx);
/* Makes the staging region's staging buffers available. */
void staging_stock(struct job_ctx *job_ctx, uint64_t staging_bytes);

void engine_watch_doorbell(struct engine *engine, struct doorbell_watch *doorbell,
                           struct completion *completion);
void engine_forget_doorbell(struct engine *engine, struct doorbell_watch *doorbell,
                            struct completion *completion);

/* Lets rings name the region on the NICs in the mask. It may be repeated with more NICs. */
void engine_share_region(struct engine *engine, struct job_ctx *job_ctx,
                         const struct region *region, uint64_t nics, struct completion *completion);
/* Done once nothing can touch the region. Epochs that still use it report a fault. */
void engine_retire_region(struct engine *engine, struct job_ctx *job_ctx, uint32_t id,
                          struct completion *completion);
/* Done once the writes that a connection's closed epochs left behind have stopped. */
void engine_quiesce_connection(struct engine *engine, struct job_ctx *job_ctx, uint64_t connection,
                               struct completion *completion);
