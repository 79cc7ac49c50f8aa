#include "daemon/engine/msg/rx_sched.h"

#include <sys/param.h>

#include "daemon/engine/core/cap.h"
#include "daemon/engine/core/gate.h"

enum {
    /* The lead that a job can be made to wait off, and that over a rival which was idle. */
    LONGEST_LEAD = 32 << 20,
    LEAD_OVER_NEWCOMER = 1 << 20,
};

/* A job whose peer has gone quiet must not hold up the others. */
#define STALE_AFTER (100 * MILLISECOND)

static struct list *entities_of(const struct receiver *receiver)
{
    return &receiver->flow.worker->nics[receiver->flow.epoch->shared_nic].rx_entities;
}

static struct rx_entity *entity_of(const struct receiver *receiver)
{
    return &receiver->flow.worker_ctx->ep_slots[receiver->flow.epoch->shared_nic].rx_entity;
}

static unsigned weight_of(const struct rx_entity *entity)
{
    return atomic_load_explicit(&entity->job_ctx->weight, memory_order_relaxed);
}

static int64_t virtual_cost(const struct rx_entity *entity, int64_t bytes)
{
    return bytes * WEIGHT_SCALE / weight_of(entity);
}

/* Takes from the one that is behind whatever it has saved up beyond `bytes` of the other's. */
static int64_t limit_lead(const struct rx_entity *ahead, struct rx_entity *behind, int64_t bytes)
{
    int64_t lead = (int64_t)(ahead->virtual_time - behind->virtual_time);
    lead = MIN(lead, virtual_cost(ahead, bytes));
    behind->virtual_time = ahead->virtual_time - (uint64_t)lead;
    return lead;
}

void rx_sched_start(struct receiver *receiver)
{
    struct rx_entity *entity = entity_of(receiver);
    entity->job_ctx = receiver->flow.epoch->job_ctx;
    if (!entity->receivers++)
        list_append(entities_of(receiver), &entity->in_sched);
}

void rx_sched_stop(struct receiver *receiver)
{
    struct rx_entity *entity = entity_of(receiver);
    entity->expecting -= receiver->expected;
    receiver->expected = 0;
    if (!--entity->receivers)
        list_remove(&entity->in_sched);
}

bool rx_sched_admits(struct receiver *receiver)
{
    struct flow *flow = &receiver->flow;
    const struct rx_entity *entity = entity_of(receiver);
    uint64_t now = flow->worker->now;
    bool is_open = caps_allow(entity->job_ctx, false, now);
    receiver->has_rivals = false;
    LIST_EACH (struct rx_entity, rival, entities_of(receiver), in_sched) {
        if (weight_of(rival) == weight_of(entity))
            continue;
        receiver->has_rivals = !flow->epoch->legacy;
        bool is_active = now - rival->progress_at < STALE_AFTER;
        int64_t lead = limit_lead(entity, rival, is_active ? LONGEST_LEAD : LEAD_OVER_NEWCOMER);
        is_open &= !(is_active && rival->expecting && lead > 0);
    }
    return gate_pass(flow, is_open);
}

static void charge(struct receiver *receiver, int64_t bytes)
{
    struct rx_entity *entity = entity_of(receiver);
    entity->virtual_time += (uint64_t)virtual_cost(entity, bytes);
    caps_charge(entity->job_ctx, false, bytes, receiver->flow.worker->now);
}

void rx_sched_charge(struct receiver *receiver, struct receive *receive)
{
    uint64_t room = 0;
    for (unsigned i = 0; i < receive->count; i++)
        room += receive->buffers[i].capacity;
    receive->is_charged = true;
    receive->charged = MIN(room, receiver->last_size);
    charge(receiver, (int64_t)receive->charged);
}

void rx_sched_settle(struct receiver *receiver, const struct receive *receive)
{
    receiver->last_size = 0;
    for (unsigned i = 0; i < receive->count; i++)
        receiver->last_size += receive->buffers[i].size;
    charge(receiver, (int64_t)(receiver->last_size - receive->charged));
}

void rx_sched_note_progress(struct receiver *receiver, int more_expected)
{
    struct rx_entity *entity = entity_of(receiver);
    entity->progress_at = receiver->flow.worker->now;
    entity->expecting += (unsigned)more_expected;
    receiver->expected += (unsigned)more_expected;
}
