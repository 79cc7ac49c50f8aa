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

static void run_call(struct message *message)
{
    struct call *call = CONTAINER_OF(message, struct call, message);
    call->handle(call);
}

void call_worker(struct engine *engine, unsigned worker, const struct call *call,
                 struct calls *calls)
{
    struct call *sent = alloc_copy(call, sizeof *call);
    sent->worker = engine->workers[worker];
    sent->calls = calls;
    calls->pending++;
    mailbox_post(&sent->worker->mailbox, &sent->message, run_call);
}

static void take_result(struct message *message)
{
    struct call *call = CONTAINER_OF(message, struct call, message);
    struct calls *calls = call->calls;
    if (call->why.text[0] && !calls->failed) {
        calls->failed = true;
        calls->why = call->why;
    }
    free(call);
    if (--calls->pending == 0)
        calls->done(calls);
}

void call_finish(struct call *call)
{
    mailbox_post(call->worker->engine->options.control, &call->message, take_result);
}
