/* The data path, as the control thread sees it. Every function here is the control thread's.
 *
 * Workers own what they work on, so most requests are commands: they return at once, and run later
 * on a worker. */
#pragma once

#include "daemon/engine/core/shared.h"

/* Its workers do not run until threads.h starts them, or a simulation turns them. */
struct engine *engine_new(const struct engine_options *options, struct error *why);
void engine_free(struct engine *engine);
/* Adds one worker's counters to `sum`, and returns the bytes that this worker has sent. */
uint64_t engine_add_counters(const struct engine *engine, unsigned worker,
                             struct engine_counters *sum);

struct job_ctx *job_ctx_new(const struct engine *engine);
void job_ctx_free(struct job_ctx *job_ctx);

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
