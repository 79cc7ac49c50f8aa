/* The objects that the control thread makes and the workers use. Each says who may touch it. */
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

/* Fixed once the engine exists, except that a fabric may be added before any command names it. */
struct engine_options {
    unsigned worker_count;
    struct fabric *fabrics[NICS_MAX];
    uint64_t spin, stay_awake, stall, chunk;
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
    uint64_t truncated_sends;
};

/* Waits for any number of commands. `done` runs on the control thread after the last. */
struct completion {
    unsigned pending;
    bool failed;
    struct error why;
    void (*done)(struct completion *completion);
};

/* A job's staging region, as the workers share it (staging.h). */
struct staging_pool {
    /* By use, a bit for each free staging buffer. */
    _Atomic uint64_t free[2];
    atomic_uint kept_for_grants;
    unsigned next_for_send;
    /* The length that each receive staging buffer was last granted for. */
    uint32_t granted[STAGING_BUFFERS_PER_USE];
};

/* A limit on the rate of some jobs (cap.h). Any thread. It outlasts those jobs. */
struct cap {
    /* In bits a second; 0 is no limit. */
    _Atomic uint64_t rate;
    /* For receiving and for sending: when all that was charged will have been paid for. */
    _Atomic uint64_t paid_at[2];
};

/* The engine's side of a client. It may be freed once its epochs, regions and doorbells are gone.
 */
struct job_ctx {
    /* Each is set before a command first names that NIC. */
    struct fabric_domain *domains[NICS_MAX];
    atomic_uint weight, max_message;
    /* The node has weights or caps, so its requests must pass a gate (gate.h). */
    atomic_bool is_gated;
    /* Roughly when a cap last held it back. */
    _Atomic uint64_t capped_at;
    /* Its user's and its class's. Either may be NULL. */
    struct cap *_Atomic caps[2];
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
