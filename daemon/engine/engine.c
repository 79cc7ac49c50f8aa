#include "daemon/engine/engine.h"

#include "daemon/engine/core/job_ctx.h"
#include "daemon/engine/core/quiesce.h"
#include "daemon/engine/loop.h"

struct engine *engine_new(const struct engine_options *options, struct error *why)
{
    struct engine *engine = NEW(struct engine);
    engine->options = *options;
    engine->workers = alloc_zeroed(options->worker_count, sizeof(struct worker *));
    for (unsigned i = 0; i < options->worker_count; i++) {
        engine->workers[i] = worker_new(engine, i, why);
        if (!engine->workers[i]) {
            engine_free(engine);
            return NULL;
        }
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    for (unsigned i = 0; i < engine->options.worker_count; i++)
        worker_free(engine->workers[i]);
    free(engine->workers);
    free(engine);
}

uint64_t engine_add_counters(const struct engine *engine, unsigned worker,
                             struct engine_counters *sum)
{
    const struct engine_counters *counters = &engine->workers[worker]->counters;
    for (unsigned nic = 0; nic < NICS_MAX && engine->options.fabrics[nic]; nic++) {
        sum->bytes_sent[nic] += SHARED_GET(counters->bytes_sent[nic]);
        sum->bytes_received[nic] += SHARED_GET(counters->bytes_received[nic]);
    }
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
        sum->latency[bucket] += SHARED_GET(counters->latency[bucket]);
    sum->truncated_sends += SHARED_GET(counters->truncated_sends);
    sum->latency_sum += SHARED_GET(counters->latency_sum);
    return SHARED_GET(engine->workers[worker]->bytes_posted);
}

struct job_ctx *job_ctx_new(const struct engine *engine)
{
    size_t head = sizeof(struct job_ctx) + CACHE_LINE;
    char *block =
        alloc_zeroed(1, head + engine->options.worker_count * sizeof(struct job_worker_ctx));
    struct job_ctx *job_ctx = (void *)block;
    job_ctx->weight = 1;
    job_ctx->max_message = MESSAGE_MAX;
    job_ctx->worker_ctxs = (void *)(block + head - (uintptr_t)(block + head) % CACHE_LINE);
    return job_ctx;
}

void job_ctx_free(struct job_ctx *job_ctx)
{
    free(job_ctx);
}

void engine_share_region(struct engine *engine, struct job_ctx *job_ctx,
                         const struct region *region, uint64_t nics, struct completion *completion)
{
    cmd_submit_to_all(
        engine,
        &(struct worker_cmd){
            .handle = mr_ref_add, .subject = job_ctx, .region = region, .number = nics},
        completion);
}

void engine_retire_region(struct engine *engine, struct job_ctx *job_ctx, uint32_t id,
                          struct completion *completion)
{
    cmd_submit_to_all(engine,
                      &(struct worker_cmd){.handle = quiesce_region,
                                           .subject = retirement_new(engine, job_ctx),
                                           .number = id},
                      completion);
}

void engine_quiesce_connection(struct engine *engine, struct job_ctx *job_ctx, uint64_t connection,
                               struct completion *completion)
{
    cmd_submit_to_all(engine,
                      &(struct worker_cmd){
                          .handle = quiesce_connection, .subject = job_ctx, .number = connection},
                      completion);
}
