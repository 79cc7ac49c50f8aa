#include "daemon/engine/core/job_ctx.h"

static struct fabric_queue *worker_queue(struct worker *worker, unsigned nic, struct error *why)
{
    struct fabric *fabric = worker->engine->options.fabrics[nic];
    if (!worker->nics[nic].queue)
        worker->nics[nic].queue = fabric->ops->queue_open(fabric, why);
    return worker->nics[nic].queue;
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
    assert(slot->links > 0);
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

void mr_ref_add(struct worker_cmd *cmd)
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

void mr_ref_free(struct mr_ref *ref)
{
    assert(!ref->users);
    for (unsigned nic = 0; nic < ref->region->nic_count; nic++)
        if (ref->mrs[nic] && ref->mrs[nic]->fabric->traits.registers_on_worker)
            ref->mrs[nic]->fabric->ops->mr_close(ref->mrs[nic]);
    free(ref);
}
