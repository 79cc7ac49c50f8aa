#include "daemon/engine/outbox.h"

#include "daemon/engine/lane.h"

enum {
    PACKETS_PER_TURN = 8
};

struct outbox {
    struct fabric_route *route;
    struct list lanes, speakers;
    struct list in_due;
    /* A delay counts from the turn after its request, since polling may take as long as it. */
    uint64_t due, delay;
    /* A packet that the fabric has not taken yet. */
    void *held;
    uint32_t held_length;
};

void outbox_join(struct lane *lane)
{
    struct fabric_route *route = lane->link->route;
    if (!route->outbox) {
        struct outbox *outbox = route->outbox = NEW(struct outbox);
        outbox->route = route;
    }
    lane->outbox = route->outbox;
    list_append(&lane->outbox->lanes, &lane->in_outbox);
}

void outbox_leave(struct lane *lane)
{
    struct outbox *outbox = lane->outbox;
    if (!outbox)
        return;
    lane->outbox = NULL;
    list_remove(&lane->in_outbox);
    list_remove(&lane->in_speakers);
    if (!list_is_empty(&outbox->lanes))
        return;
    outbox->route->outbox = NULL;
    list_remove(&outbox->in_due);
    free(outbox->held);
    free(outbox);
}

void outbox_request(struct worker *worker, struct lane *lane, uint64_t delay)
{
    struct outbox *outbox = lane->outbox;
    if (!outbox)
        return;
    list_ensure(&outbox->speakers, &lane->in_speakers);
    if (!list_is_linked(&outbox->in_due))
        outbox->due = outbox->delay = NEVER;
    if (delay < outbox->delay)
        outbox->delay = delay;
    list_ensure(&worker->due_outboxes, &outbox->in_due);
}

/* False if the fabric said "try again". */
static bool post(struct worker *worker, struct outbox *outbox, const void *bytes, uint32_t length)
{
    /* The newest link is the least likely to have broken. */
    struct fabric_link *link = CONTAINER_OF(outbox->lanes.previous, struct lane, in_outbox)->link;
    enum fabric_post result = link->endpoint->queue->fabric->ops->send(link, bytes, length);
    if (result == FABRIC_FAILED)
        LIST_EACH (struct lane, lane, &outbox->lanes, in_outbox)
            if (lane->link != link)
                circuit_lane_fault(worker, lane, false, "the link to the peer broke");
    return result != FABRIC_AGAIN;
}

static void compose(struct worker *worker, struct outbox *outbox, struct packet *packet)
{
    while (!packet->full && !list_is_empty(&outbox->speakers)) {
        struct lane *lane = LIST_POP(&outbox->speakers, struct lane, in_speakers);
        lane_compose(worker, lane, packet);
        if (packet->full)
            list_ensure(&outbox->speakers, &lane->in_speakers);
    }
}

/* True once it has nothing left to send. */
static bool flush(struct worker *worker, struct outbox *outbox)
{
    if (outbox->held) {
        if (!post(worker, outbox, outbox->held, outbox->held_length))
            return false;
        free(outbox->held);
        outbox->held = NULL;
    }
    for (unsigned i = 0; i < PACKETS_PER_TURN && !list_is_empty(&outbox->speakers); i++) {
        struct packet packet = {.bytes = worker->packet};
        compose(worker, outbox, &packet);
        if (packet.length && !post(worker, outbox, packet.bytes, packet.length)) {
            outbox->held = alloc_copy(packet.bytes, packet.length);
            outbox->held_length = packet.length;
            return false;
        }
    }
    return list_is_empty(&outbox->speakers);
}

void outboxes_flush(struct worker *worker, uint64_t time)
{
    LIST_EACH (struct outbox, outbox, &worker->due_outboxes, in_due) {
        if (outbox->delay != NEVER && worker->now + outbox->delay < outbox->due)
            outbox->due = worker->now + outbox->delay;
        outbox->delay = NEVER;
        if (outbox->due <= time && flush(worker, outbox))
            list_remove(&outbox->in_due);
    }
}
