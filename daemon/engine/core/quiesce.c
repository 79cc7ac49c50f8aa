#include "daemon/engine/core/quiesce.h"

#include "daemon/engine/core/chunk.h"
#include "daemon/engine/core/flow.h"

enum {
    /* Cancelling disturbs the job's other connections, so writes first get time to finish. */
    QUIESCE_GRACE_TICKS = 2,
    /* When no command waits. */
    RECLAIM_GRACE_TICKS = TICKS_PER_STALL,
};

/* Waits for the users of a reference, or for a connection's lingering writes. `cmd` may be NULL.
 */
struct quiesce {
    struct message message;
    struct list in_worker;
    struct worker_cmd *cmd;
    struct job_worker_ctx *worker_ctx;
    struct mr_ref *ref;
    uint64_t connection;
    unsigned ticks;
};

/* A receive is known only to its home worker, but its writes may land on any. So no worker closes
 * its registrations until all are quiet. The last of them frees this. */
struct retirement {
    struct job_ctx *job_ctx;
    atomic_uint busy_workers;
    /* By worker; NULL where it had no reference. */
    struct quiesce *quiesces[];
};

struct retirement *retirement_new(const struct engine *engine, struct job_ctx *job_ctx)
{
    unsigned workers = engine->options.worker_count;
    struct retirement *retirement =
        alloc_zeroed(1, sizeof *retirement + workers * sizeof(struct quiesce *));
    retirement->job_ctx = job_ctx;
    retirement->busy_workers = workers;
    return retirement;
}

static const struct chunk *lingering_chunk(const struct quiesce *quiesce, bool cancellable)
{
    LIST_EACH (struct chunk, chunk, &quiesce->worker_ctx->lingering_chunks, in_list)
        if ((quiesce->ref ? chunk->ref == quiesce->ref
                          : chunk->connection == quiesce->connection) &&
            !(cancellable && chunk->cancelled))
            return chunk;
    return NULL;
}

static void finish_quiesce(struct message *message)
{
    struct quiesce *quiesce = CONTAINER_OF(message, struct quiesce, message);
    if (quiesce->ref)
        mr_ref_free(quiesce->ref);
    if (quiesce->cmd)
        cmd_finish(quiesce->cmd);
    free(quiesce);
}

static void note_quiet(struct worker *worker, struct retirement *retirement,
                       struct quiesce *quiesce)
{
    retirement->quiesces[worker->index] = quiesce;
    if (--retirement->busy_workers)
        return;
    for (unsigned i = 0; i < worker->engine->options.worker_count; i++)
        if (retirement->quiesces[i])
            mailbox_post(&worker->engine->workers[i]->mailbox, &retirement->quiesces[i]->message,
                         finish_quiesce);
    free(retirement);
}

void quiesces_check(struct worker *worker)
{
    LIST_EACH (struct quiesce, quiesce, &worker->quiesces, in_worker) {
        if (quiesce->ref ? quiesce->ref->users > 0 : lingering_chunk(quiesce, false) != NULL)
            continue;
        list_remove(&quiesce->in_worker);
        if (quiesce->ref)
            note_quiet(worker, quiesce->cmd->subject, quiesce);
        else
            finish_quiesce(&quiesce->message);
    }
}

static void cancel_writes(struct job_worker_ctx *worker_ctx, unsigned nic)
{
    struct fabric_endpoint *endpoint = worker_ctx->ep_slots[nic].endpoint;
    if (endpoint)
        endpoint->queue->fabric->ops->endpoint_cancel(endpoint);
    LIST_EACH (struct chunk, chunk, &worker_ctx->lingering_chunks, in_list)
        chunk->cancelled |= chunk->nic == nic;
}

void quiesces_tick(struct worker *worker)
{
    quiesces_check(worker);
    LIST_EACH (struct quiesce, quiesce, &worker->quiesces, in_worker) {
        const struct chunk *chunk;
        if (++quiesce->ticks >= (quiesce->cmd ? QUIESCE_GRACE_TICKS : RECLAIM_GRACE_TICKS))
            while ((chunk = lingering_chunk(quiesce, true)))
                cancel_writes(quiesce->worker_ctx, chunk->nic);
    }
}

void quiesce_reclaim(struct worker *worker, struct job_worker_ctx *worker_ctx, uint64_t connection)
{
    struct quiesce *quiesce = NEW(struct quiesce);
    quiesce->worker_ctx = worker_ctx;
    quiesce->connection = connection;
    list_append(&worker->quiesces, &quiesce->in_worker);
}

static void start_quiesce(struct worker_cmd *cmd, struct job_worker_ctx *worker_ctx,
                          struct mr_ref *ref)
{
    struct quiesce *quiesce = NEW(struct quiesce);
    quiesce->cmd = cmd;
    quiesce->worker_ctx = worker_ctx;
    quiesce->ref = ref;
    quiesce->connection = cmd->number;
    list_append(&cmd->worker->quiesces, &quiesce->in_worker);
    quiesces_check(cmd->worker);
}

void quiesce_region(struct worker_cmd *cmd)
{
    struct retirement *retirement = cmd->subject;
    struct job_worker_ctx *worker_ctx = worker_ctx_of(cmd->worker, retirement->job_ctx);
    struct mr_ref *ref = map_get(&worker_ctx->mr_refs, cmd->number);
    if (!ref) {
        note_quiet(cmd->worker, retirement, NULL);
        cmd_finish(cmd);
        return;
    }
    map_remove(&worker_ctx->mr_refs, cmd->number);
    if (ref->users)
        LIST_EACH (struct flow, flow, &worker_ctx->flows, in_worker_ctx)
            if (flow->ops->uses(flow, ref))
                conn_epoch_fail(cmd->worker, flow->epoch, ERROR_BAD_BUFFER,
                                "a buffer was deregistered while a request used it");
    start_quiesce(cmd, worker_ctx, ref);
}

void quiesce_connection(struct worker_cmd *cmd)
{
    start_quiesce(cmd, worker_ctx_of(cmd->worker, cmd->subject), NULL);
}
