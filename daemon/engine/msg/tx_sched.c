#include "daemon/engine/msg/tx_sched.h"

#include <string.h>

#include "daemon/engine/msg/transmit.h"

enum {
    /* In flight on a NIC that jobs compete for: enough to keep it, or each worker, busy. */
    LEAST_WINDOW = 2 << 20,
    WINDOW_PER_LANE = 1 << 20,
    /* A job with no more than this in flight is after latency, and need not queue. */
    EXPRESS_BYTES = 128 << 10,
    /* What a job may catch up on after a pause. */
    CREDIT_BYTES = 8 << 20,
    CHUNKS_PER_TURN = 64,
};

/* A job whose peer has gone quiet must not keep the window from the others. */
#define STALE_AFTER (20 * MILLISECOND)

static uint64_t virtual_cost(const struct sched_entity *entity, uint64_t bytes)
{
    return bytes * WEIGHT_SCALE /
           atomic_load_explicit(&entity->job_ctx->weight, memory_order_relaxed);
}

/* Virtual time wraps, after petabytes. */
static bool is_before(uint64_t a, uint64_t b)
{
    return (int64_t)(a - b) < 0;
}

void tx_sched_start(struct sender *sender)
{
    unsigned nic = sender->flow.epoch->shared_nic;
    sender->sched = &sender->flow.worker->nics[nic].sched;
    sender->entity = &sender->flow.worker_ctx->ep_slots[nic].entity;
    sender->entity->job_ctx = sender->flow.epoch->job_ctx;
}

static void enter(struct tx_sched *sched, struct sched_entity *entity)
{
    if (list_is_linked(&entity->in_sched))
        return;
    uint64_t credit = virtual_cost(entity, CREDIT_BYTES);
    if (entity->virtual_time - (sched->virtual_time - credit) > 2 * credit)
        entity->virtual_time = sched->virtual_time - credit;
    list_append(&sched->entities, &entity->in_sched);
}

static bool is_express(const struct sender *sender)
{
    return sender->entity->in_flight + transmit_next_length(sender) <= EXPRESS_BYTES;
}

static void send_chunk(struct sender *sender)
{
    uint32_t bytes = transmit_chunk(sender, is_express(sender));
    if (!bytes)
        return;
    struct sched_entity *entity = sender->entity;
    enter(sender->sched, entity);
    if (!entity->in_flight)
        entity->progress_at = sender->flow.worker->now;
    entity->in_flight += bytes;
    sender->in_flight += bytes;
    entity->virtual_time += virtual_cost(entity, bytes);
    if (is_before(sender->sched->virtual_time, entity->virtual_time))
        sender->sched->virtual_time = entity->virtual_time;
}

static void leave_if_idle(struct sched_entity *entity)
{
    if (!entity->in_flight && list_is_empty(&entity->backlog))
        list_remove(&entity->in_sched);
}

static void refund(struct sender *sender, uint64_t bytes)
{
    assert(bytes <= sender->in_flight && bytes <= sender->entity->in_flight);
    sender->in_flight -= bytes;
    sender->entity->in_flight -= bytes;
    sender->entity->progress_at = sender->flow.worker->now;
    leave_if_idle(sender->entity);
}

void tx_sched_stop(struct sender *sender)
{
    list_remove(&sender->in_backlog);
    refund(sender, sender->in_flight);
}

static void queue_up(struct sender *sender)
{
    struct sched_entity *entity = sender->entity;
    enter(sender->sched, entity);
    uint64_t earliest = sender->sched->virtual_time - virtual_cost(entity, CREDIT_BYTES);
    if (is_before(entity->virtual_time, earliest))
        entity->virtual_time = earliest;
    list_append(&entity->backlog, &sender->in_backlog);
    list_ensure(&sender->flow.worker->backlogged_scheds, &sender->sched->in_backlogged);
}

void tx_sched_send(struct sender *sender)
{
    if (list_is_linked(&sender->in_backlog))
        return;
    while (transmit_is_ready(sender) && is_express(sender))
        send_chunk(sender);
    if (transmit_is_ready(sender))
        queue_up(sender);
}

static void add_span(struct sender *sender, struct outgoing *send, const struct target *target,
                     uint32_t offset, uint32_t size, uint32_t chunk, uint32_t name)
{
    struct span *span = pool_take(&sender->flow.worker->spans, sizeof *span);
    span->send = send;
    span->offset = offset;
    span->end = offset + size;
    span->chunk = chunk;
    span->name = name;
    span->address = target->where.address;
    memcpy(span->keys, target->keys, sizeof span->keys);
    list_append(&sender->spans, &span->in_sender);
    tx_sched_send(sender);
}

void tx_sched_queue_message(struct sender *sender, struct outgoing *send,
                            const struct target *target, uint32_t chunk)
{
    uint32_t name =
        (uint32_t)(send->receive & (flow_immediate_receives(&sender->flow) - 1)) * GROUP_MAX +
        send->index;
    if (!send->record)
        name |= IMMEDIATE_WHOLE | (send->released ? IMMEDIATE_RELEASED : 0);
    add_span(sender, send, target, 0, send->size, chunk, name);
}

void tx_sched_queue_grant(struct sender *sender, struct outgoing *send, const struct target *grant)
{
    add_span(sender, send, grant, grant->where.offset, grant->where.size, grant->where.size,
             IMMEDIATE_STAGED | grant->where.staging_buffer % IMMEDIATE_STAGED);
}

bool tx_sched_take_ack(struct sender *sender, uint64_t arrived)
{
    if (arrived > sender->chunks_arrived && arrived <= sender->chunks_out) {
        /* The receiver counts chunks and cannot know their lengths, so take them as equal. */
        uint64_t bytes = sender->in_flight;
        if (arrived < sender->chunks_out)
            bytes = bytes * (arrived - sender->chunks_arrived) /
                    (sender->chunks_out - sender->chunks_arrived);
        sender->chunks_arrived = arrived;
        flow_note_landed_write(&sender->flow, arrived < sender->chunks_out || sender->ungranted ||
                                                  !list_is_empty(&sender->spans));
        refund(sender, bytes);
        tx_sched_send(sender);
    }
    return arrived <= sender->chunks_out;
}

/* The job that is furthest behind, unless jobs compete and the window is full. */
static struct sched_entity *next_entity(struct tx_sched *sched, uint64_t now)
{
    struct sched_entity *next = NULL;
    uint64_t in_flight = 0;
    unsigned competing = 0;
    LIST_EACH (struct sched_entity, entity, &sched->entities, in_sched) {
        bool waits = !list_is_empty(&entity->backlog);
        bool moves = entity->in_flight && now - entity->progress_at < STALE_AFTER;
        competing += waits || (moves && entity->in_flight > EXPRESS_BYTES);
        in_flight += moves ? entity->in_flight : 0;
        if (waits && (!next || is_before(entity->virtual_time, next->virtual_time)))
            next = entity;
    }
    if (!next) {
        list_remove(&sched->in_backlogged);
        return NULL;
    }
    const struct conn_epoch *epoch =
        LIST_FIRST(&next->backlog, struct sender, in_backlog)->flow.epoch;
    uint64_t window = (uint64_t)(epoch->lane_count - epoch->first_bulk_lane) * WINDOW_PER_LANE;
    return competing > 1 && in_flight >= window && in_flight >= LEAST_WINDOW ? NULL : next;
}

void tx_scheds_admit(struct worker *worker)
{
    LIST_EACH (struct tx_sched, sched, &worker->backlogged_scheds, in_backlogged) {
        struct sched_entity *entity;
        for (unsigned i = 0; i < CHUNKS_PER_TURN && (entity = next_entity(sched, worker->now));
             i++) {
            struct sender *sender = LIST_POP(&entity->backlog, struct sender, in_backlog);
            send_chunk(sender);
            if (transmit_is_ready(sender))
                list_append(&entity->backlog, &sender->in_backlog);
            leave_if_idle(entity);
        }
    }
}
