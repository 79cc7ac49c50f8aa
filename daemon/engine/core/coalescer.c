#include "daemon/engine/core/coalescer.h"

#include "daemon/engine/core/flow.h"

enum {
    PACKETS_PER_TURN = 8
};

struct coalescer {
    struct fabric_route *route;
    struct list lanes, pending_lanes;
    struct list in_due;
    /* A delay counts from the turn after its request, since polling may take as long as it. */
    uint64_t due, delay;
    /* A packet that the fabric has not taken yet. */
    void *held;
    uint32_t held_length, packet_capacity;
};

void coalescer_join(struct lane *lane)
{
    struct fabric_route *route = lane->link->route;
    if (!route->coalescer) {
        struct coalescer *coalescer = route->coalescer = NEW(struct coalescer);
        coalescer->route = route;
        coalescer->packet_capacity =
            lane_has_long_packets(lane) ? FABRIC_LONG_PACKET_MAX : FABRIC_PACKET_MAX;
    }
    lane->coalescer = route->coalescer;
    list_append(&lane->coalescer->lanes, &lane->in_coalescer);
}

void coalescer_leave(struct lane *lane)
{
    struct coalescer *coalescer = lane->coalescer;
    if (!coalescer)
        return;
    lane->coalescer = NULL;
    list_remove(&lane->in_coalescer);
    list_remove(&lane->in_pending);
    if (!list_is_empty(&coalescer->lanes))
        return;
    coalescer->route->coalescer = NULL;
    list_remove(&coalescer->in_due);
    free(coalescer->held);
    free(coalescer);
}

void coalescer_schedule(struct worker *worker, struct lane *lane, uint64_t delay)
{
    struct coalescer *coalescer = lane->coalescer;
    if (!coalescer)
        return;
    list_ensure(&coalescer->pending_lanes, &lane->in_pending);
    if (!list_is_linked(&coalescer->in_due))
        coalescer->due = coalescer->delay = NEVER;
    if (delay < coalescer->delay)
        coalescer->delay = delay;
    list_ensure(&worker->due_coalescers, &coalescer->in_due);
}

/* False if the fabric said "try again". */
static bool post(struct worker *worker, struct coalescer *coalescer, const void *bytes,
                 uint32_t length)
{
    /* The newest link is the least likely to have broken. */
    struct fabric_link *link =
        CONTAINER_OF(coalescer->lanes.previous, struct lane, in_coalescer)->link;
    enum fabric_post result = link->endpoint->queue->fabric->ops->send(link, bytes, length);
    if (result == FABRIC_FAILED)
        LIST_EACH (struct lane, lane, &coalescer->lanes, in_coalescer)
            if (lane->link != link)
                lane_fault(worker, lane, false, ERROR_LINK, "the link to the peer broke");
    return result != FABRIC_AGAIN;
}

static void compose_lane(struct worker *worker, struct lane *lane, struct packet *packet)
{
    struct flow *flow = flow_on(lane);
    if (flow)
        flow->ops->compose(flow, packet);
    if (lane->owes_pong && packet_add(packet, lane, RECORD_PONG, lane->received, 0, 0))
        lane->owes_pong = false;
    if (lane->owes_ping && packet_add(packet, lane, RECORD_PING, 0, 0, 0)) {
        lane->owes_ping = false;
        lane->pinged_at = lane->hellos ? worker_exact_time(worker) : worker->now;
    }
}

static void compose(struct worker *worker, struct coalescer *coalescer, struct packet *packet)
{
    while (!packet->full && !list_is_empty(&coalescer->pending_lanes)) {
        struct lane *lane = LIST_POP(&coalescer->pending_lanes, struct lane, in_pending);
        compose_lane(worker, lane, packet);
        if (packet->full)
            list_ensure(&coalescer->pending_lanes, &lane->in_pending);
    }
}

/* True once it has nothing left to send. */
static bool flush(struct worker *worker, struct coalescer *coalescer)
{
    if (coalescer->held) {
        if (!post(worker, coalescer, coalescer->held, coalescer->held_length))
            return false;
        free(coalescer->held);
        coalescer->held = NULL;
    }
    for (unsigned i = 0; i < PACKETS_PER_TURN && !list_is_empty(&coalescer->pending_lanes); i++) {
        struct packet packet = {.bytes = worker->packet, .capacity = coalescer->packet_capacity};
        compose(worker, coalescer, &packet);
        if (packet.length && !post(worker, coalescer, packet.bytes, packet.length)) {
            coalescer->held = alloc_copy(packet.bytes, packet.length);
            coalescer->held_length = packet.length;
            return false;
        }
    }
    return list_is_empty(&coalescer->pending_lanes);
}

void coalescers_flush(struct worker *worker, uint64_t time)
{
    LIST_EACH (struct coalescer, coalescer, &worker->due_coalescers, in_due) {
        if (coalescer->delay != NEVER && worker->now + coalescer->delay < coalescer->due)
            coalescer->due = worker->now + coalescer->delay;
        coalescer->delay = NEVER;
        if (coalescer->due <= time && flush(worker, coalescer))
            list_remove(&coalescer->in_due);
    }
}
