#include "daemon/engine/gate.h"

enum {
    /* In flight on a NIC that jobs compete for: enough to keep it, or each worker, busy. */
    LEAST_WINDOW = 2 << 20,
    WINDOW_PER_LANE = 1 << 20,
    /* A job with no more than this in flight is after latency, and need not queue. */
    EXPRESS_BYTES = 128 << 10,
    /* What a job may catch up on after a pause. */
    CREDIT_BYTES = 8 << 20,
    CHUNKS_PER_TURN = 64,
    WEIGHT_SCALE = 1024,
};

/* A job whose peer has gone quiet must not keep the window from the others. */
#define STALE_AFTER (20 * MILLISECOND)

static uint64_t virtual_cost(const struct share *share, uint64_t bytes)
{
    return bytes * WEIGHT_SCALE /
           atomic_load_explicit(&share->tenant->weight, memory_order_relaxed);
}

/* Virtual time wraps, after petabytes. */
static bool is_before(uint64_t a, uint64_t b)
{
    return (int64_t)(a - b) < 0;
}

void gate_join(struct sender *sender)
{
    unsigned nic = sender->flow.circuit->shared_nic;
    sender->gate = &sender->flow.worker->nics[nic].gate;
    sender->share = &sender->flow.lodger->ports[nic].share;
    sender->share->tenant = sender->flow.circuit->tenant;
}

static void enter(struct gate *gate, struct share *share)
{
    if (list_is_linked(&share->in_gate))
        return;
    uint64_t credit = virtual_cost(share, CREDIT_BYTES);
    if (share->virtual_time - (gate->virtual_time - credit) > 2 * credit)
        share->virtual_time = gate->virtual_time - credit;
    list_append(&gate->shares, &share->in_gate);
}

void gate_charge(struct sender *sender, uint32_t bytes)
{
    struct share *share = sender->share;
    enter(sender->gate, share);
    if (!share->in_flight)
        share->progress_at = sender->flow.worker->now;
    share->in_flight += bytes;
    sender->in_flight += bytes;
    share->virtual_time += virtual_cost(share, bytes);
    if (is_before(sender->gate->virtual_time, share->virtual_time))
        sender->gate->virtual_time = share->virtual_time;
}

static void leave_if_idle(struct share *share)
{
    if (!share->in_flight && list_is_empty(&share->backlog))
        list_remove(&share->in_gate);
}

void gate_refund(struct sender *sender, uint64_t bytes)
{
    sender->in_flight -= bytes;
    sender->share->in_flight -= bytes;
    sender->share->progress_at = sender->flow.worker->now;
    leave_if_idle(sender->share);
}

void gate_leave(struct sender *sender)
{
    list_remove(&sender->in_backlog);
    gate_refund(sender, sender->in_flight);
}

static void queue_up(struct sender *sender)
{
    struct share *share = sender->share;
    enter(sender->gate, share);
    uint64_t earliest = sender->gate->virtual_time - virtual_cost(share, CREDIT_BYTES);
    if (is_before(share->virtual_time, earliest))
        share->virtual_time = earliest;
    list_append(&share->backlog, &sender->in_backlog);
    list_ensure(&sender->flow.worker->backlogged_gates, &sender->gate->in_backlogged);
}

void gate_offer(struct sender *sender)
{
    if (list_is_linked(&sender->in_backlog))
        return;
    while (transmit_is_ready(sender) &&
           sender->share->in_flight + transmit_next_length(sender) <= EXPRESS_BYTES)
        transmit_chunk(sender);
    if (transmit_is_ready(sender))
        queue_up(sender);
}

/* The job that is furthest behind, unless jobs compete and the window is full. */
static struct share *next_share(struct gate *gate, uint64_t now)
{
    struct share *next = NULL;
    uint64_t in_flight = 0;
    unsigned competing = 0;
    LIST_EACH (struct share, share, &gate->shares, in_gate) {
        bool waits = !list_is_empty(&share->backlog);
        bool moves = share->in_flight && now - share->progress_at < STALE_AFTER;
        competing += waits || (moves && share->in_flight > EXPRESS_BYTES);
        in_flight += moves ? share->in_flight : 0;
        if (waits && (!next || is_before(share->virtual_time, next->virtual_time)))
            next = share;
    }
    if (!next) {
        list_remove(&gate->in_backlogged);
        return NULL;
    }
    const struct circuit *circuit =
        LIST_FIRST(&next->backlog, struct sender, in_backlog)->flow.circuit;
    uint64_t window = (uint64_t)(circuit->lane_count - circuit->first_bulk_lane) * WINDOW_PER_LANE;
    return competing > 1 && in_flight >= window && in_flight >= LEAST_WINDOW ? NULL : next;
}

void gates_admit(struct worker *worker)
{
    LIST_EACH (struct gate, gate, &worker->backlogged_gates, in_backlogged) {
        struct share *share;
        for (unsigned i = 0; i < CHUNKS_PER_TURN && (share = next_share(gate, worker->now)); i++) {
            struct sender *sender = LIST_POP(&share->backlog, struct sender, in_backlog);
            transmit_chunk(sender);
            if (transmit_is_ready(sender))
                list_append(&share->backlog, &sender->in_backlog);
            leave_if_idle(share);
        }
    }
}
