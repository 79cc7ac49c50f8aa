#include "daemon/engine/engine.h"

#include "daemon/engine/worker.h"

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
    sum->latency_sum += SHARED_GET(counters->latency_sum);
    return SHARED_GET(engine->workers[worker]->bytes_posted);
}

static void run_cmd(struct message *message)
{
    struct worker_cmd *cmd = CONTAINER_OF(message, struct worker_cmd, message);
    cmd->handle(cmd);
}

void cmd_submit(struct engine *engine, unsigned worker, const struct worker_cmd *cmd,
                struct completion *completion)
{
    struct worker_cmd *sent = alloc_copy(cmd, sizeof *cmd);
    sent->worker = engine->workers[worker];
    sent->completion = completion;
    completion->pending++;
    mailbox_post(&sent->worker->mailbox, &sent->message, run_cmd);
}

static void take_result(struct message *message)
{
    struct worker_cmd *cmd = CONTAINER_OF(message, struct worker_cmd, message);
    struct completion *completion = cmd->completion;
    if (cmd->why.text[0] && !completion->failed) {
        completion->failed = true;
        completion->why = cmd->why;
    }
    free(cmd);
    if (--completion->pending == 0)
        completion->done(completion);
}

void cmd_finish(struct worker_cmd *cmd)
{
    mailbox_post(cmd->worker->engine->options.control, &cmd->message, take_result);
}
