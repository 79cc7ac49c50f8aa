#include "daemon/job/step.h"

#include "daemon/node/lacks.h"

void job_pause(struct job *job, bool paused)
{
    if (job->client)
        job->node->platform->pause(job->client->channel, paused);
}

static void finish_step(struct job *job)
{
    void (*then)(struct job *) = job->then;
    job->then = NULL;
    then(job);
    job_wake(job);
}

static void run_item(struct work_item *item)
{
    struct job *job = CONTAINER_OF(item, struct job, item);
    job->work(job);
}

static void finish_item(struct work_item *item)
{
    finish_step(CONTAINER_OF(item, struct job, item));
}

static void finish_commands(struct completion *completion)
{
    finish_step(CONTAINER_OF(completion, struct job, completion));
}

void job_prepare_steps(struct job *job)
{
    job->item = (struct work_item){run_item, finish_item, &job->owner.uid};
    job->completion.done = finish_commands;
}

static void begin_step(struct job *job, void (*then)(struct job *))
{
    assert(!job->then);
    job->then = then;
    job_pause(job, true);
}

static void do_nothing(struct job *job)
{
    (void)job;
}

void job_offload(struct job *job, void (*work)(struct job *), void (*then)(struct job *))
{
    job->work = work;
    begin_step(job, then);
    job->node->platform->offload(job->node->platform, &job->item);
}

void job_await(struct job *job, void (*then)(struct job *))
{
    job->completion.failed = false;
    if (!job->completion.pending) {
        job_offload(job, do_nothing, then);
        return;
    }
    begin_step(job, then);
}

static void answer(struct job *job, uint32_t id, Ferry__Outcome *outcome)
{
    Ferry__Reply reply = FERRY__REPLY__INIT;
    outcome->id = id;
    reply.kind_case = FERRY__REPLY__KIND_OUTCOME;
    reply.outcome = outcome;
    if (!job_is_ending(job))
        local_client_reply(job->client, &reply, -1);
}

/* Registering takes a connection, and a plugin replays its connections last. */
static bool is_replaying(const struct job *job)
{
    return job->resumed && list_is_empty(&job->connections) && !job_is_ending(job);
}

/* Tells the operator of the first refusal, and of the first that a shadow cannot make up for. */
static void note_replay_refusal(struct job *job, enum error_code code, const char *why)
{
    struct error *refusal = &job->replay_refusal;
    bool has_remedy = code == ERROR_HOST_MEMORY;
    if (!is_replaying(job) || (refusal->code && (has_remedy || refusal->code != ERROR_HOST_MEMORY)))
        return;
    error_set(refusal, code, "ferryd was restarted, and %s: %s",
              has_remedy ? "cannot map the job's memory as before, so it must be copied"
                         : "refuses what the job had before",
              why);
    struct event_subject subject = job_subject(job, code);
    events_add(job->node, has_remedy ? EVENT_FAULT : EVENT_ERROR, &subject, "%s", refusal->text);
}

void job_accept(struct job *job, uint32_t id)
{
    answer(job, id, &(Ferry__Outcome)FERRY__OUTCOME__INIT);
}

void job_refuse(struct job *job, uint32_t id, const struct error *cause)
{
    struct error explained = *cause, *why = &explained;
    lacks_explain(job->node, why);
    Ferry__Outcome outcome = FERRY__OUTCOME__INIT;
    assert(why->code);
    outcome.failure = error_failure(why->code);
    outcome.error_code = why->code;
    outcome.error = (char *)why->text;
    if (!job_is_ending(job))
        job->record.last_error = *why;
    note_replay_refusal(job, why->code, why->text);
    answer(job, id, &outcome);
}

void job_ask_for_bounce(struct job *job, uint32_t id, const struct error *why)
{
    Ferry__Outcome outcome = FERRY__OUTCOME__INIT;
    outcome.use_shadow = true;
    outcome.error = (char *)why->text;
    note_replay_refusal(job, ERROR_HOST_MEMORY, why->text);
    answer(job, id, &outcome);
}

void job_confirm_stopped(struct job *job, uint32_t id)
{
    Ferry__Outcome outcome = FERRY__OUTCOME__INIT;
    outcome.stopped = true;
    if (job->version >= 2)
        answer(job, id, &outcome);
}

void job_confirm_gone(struct job *job, uint32_t id)
{
    Ferry__Outcome outcome = FERRY__OUTCOME__INIT;
    outcome.gone = true;
    answer(job, id, &outcome);
}
