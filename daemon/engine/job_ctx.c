#include "daemon/engine/job_ctx.h"

#include <string.h>

#include "daemon/engine/chunk.h"
#include "daemon/engine/flow.h"

enum {
    /* Cancelling disturbs the job's other connections, so writes first get time to finish. */
    QUIESCE_GRACE_TICKS = 2,
    /* When no call waits. */
    RECLAIM_GRACE_TICKS = TICKS_PER_STALL,
};

/* Waits for the users of a reference, or for a connection's lingering writes. `call` may be NULL.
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
 * its registrations until all have drained. The last of them frees this. */
struct retirement {
    struct job_ctx *job_ctx;
    atomic_uint busy_workers;
    /* By worker; NULL where it had no reference. */
    struct quiesce *quiesces[];
};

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

struct fabric_endpoint *ep_slot_take(struct worker *worker, struct job_ctx *job_ctx, unsigned nic,
                                     struct error *why)
{
    struct ep_slot *slot = &worker_ctx_of(worker, job_ctx)->ep_slots[nic];
    if (!slot->endpoint) {
        struct fabric_queue *queue = worker_queue(worker, nic, why);
        if (queue)
            slot->endpoint = queue->fabric->ops->endpoint_open(queue, job_ctx->domains[nic], why);
        if (!slot->endpoint)
            return NULL;
        worker->nics[nic].endpoints++;
        list_ensure(&worker->polled_nics, &worker->nics[nic].in_polled);
    }
    slot->links++;
    return slot->endpoint;
}

void ep_slot_give_back(struct worker *worker, struct job_ctx *job_ctx, unsigned nic)
{
    struct ep_slot *slot = &worker_ctx_of(worker, job_ctx)->ep_slots[nic];
    if (--slot->links)
        return;
    slot->endpoint->queue->fabric->ops->endpoint_close(slot->endpoint);
    slot->endpoint = NULL;
    worker->nics[nic].endpoints--;
}

static struct fabric_mr *find_mr(struct worker_cmd *cmd, unsigned nic)
{
    const struct job_ctx *job_ctx = cmd->subject;
    struct fabric *fabric = cmd->worker->engine->options.fabrics[nic];
    if (!fabric->traits.registers_on_worker || !region_is_on_nics(cmd->region))
        return cmd->region->mrs[nic];
    struct fabric_queue *queue = worker_queue(cmd->worker, nic, &cmd->why);
    return queue
               ? fabric->ops->mr_open(job_ctx->domains[nic], queue, &cmd->region->memory, &cmd->why)
               : NULL;
}

static void share(struct worker_cmd *cmd)
{
    struct job_worker_ctx *worker_ctx = worker_ctx_of(cmd->worker, cmd->subject);
    const struct region *region = cmd->region;
    struct mr_ref *ref = map_get(&worker_ctx->mr_refs, region->id);
    if (!ref) {
        ref = alloc_zeroed(1, sizeof *ref + region->nic_count * sizeof(struct fabric_mr *));
        ref->region = region;
        map_put(&worker_ctx->mr_refs, region->id, ref);
    }
    for (unsigned nic = 0; nic < region->nic_count; nic++)
        if (cmd->number >> nic & 1 && !ref->mrs[nic])
            ref->mrs[nic] = find_mr(cmd, nic);
    cmd_finish(cmd);
}

static void free_ref(struct mr_ref *ref)
{
    for (unsigned nic = 0; nic < ref->region->nic_count; nic++)
        if (ref->mrs[nic] && ref->mrs[nic]->fabric->traits.registers_on_worker)
            ref->mrs[nic]->fabric->ops->mr_close(ref->mrs[nic]);
    free(ref);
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
        free_ref(quiesce->ref);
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

static void retire(struct worker_cmd *cmd)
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
                conn_epoch_fail(cmd->worker, flow->epoch, FAILURE_USAGE,
                                "a buffer was deregistered while a request used it");
    start_quiesce(cmd, worker_ctx, ref);
}

static void quiesce_connection(struct worker_cmd *cmd)
{
    start_quiesce(cmd, worker_ctx_of(cmd->worker, cmd->subject), NULL);
}

static void cmd_submit_to_all(struct engine *engine, const struct worker_cmd *cmd,
                              struct completion *completion)
{
    for (unsigned worker = 0; worker < engine->options.worker_count; worker++)
        cmd_submit(engine, worker, cmd, completion);
}

void engine_share_region(struct engine *engine, struct job_ctx *job_ctx,
                         const struct region *region, uint64_t nics, struct completion *completion)
{
    cmd_submit_to_all(
        engine,
        &(struct worker_cmd){.handle = share, .subject = job_ctx, .region = region, .number = nics},
        completion);
}

void engine_retire_region(struct engine *engine, struct job_ctx *job_ctx, uint32_t id,
                          struct completion *completion)
{
    unsigned workers = engine->options.worker_count;
    struct retirement *retirement =
        alloc_zeroed(1, sizeof *retirement + workers * sizeof(struct quiesce *));
    retirement->job_ctx = job_ctx;
    retirement->busy_workers = workers;
    cmd_submit_to_all(engine,
                      &(struct worker_cmd){.handle = retire, .subject = retirement, .number = id},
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
