/* A flush reads from the GPU's memory through each rail, behind that rail's writes. */
#include "daemon/engine/chunk.h"
#include "daemon/engine/receiver.h"

bool flush_poll(struct receiver *receiver)
{
    struct flow *flow = &receiver->flow;
    struct flush_slot *slot = &flow->ring->flushes[receiver->flushed % FLUSH_SLOTS];
    if (flow->stopped || receiver->flush_view ||
        SHARED_ACQUIRE(slot->sequence) != receiver->flushed + 1)
        return false;

    uint64_t offset = SHARED_GET(slot->offset);
    receiver->flush_view = flow_take_view(flow, SHARED_GET(slot->region), offset, 1);
    if (!receiver->flush_view)
        return false;
    if (!region_is_on_nics(receiver->flush_view->region)) {
        flow_fail(flow, FAILURE_USAGE, "staged memory cannot be flushed");
        return false;
    }
    receiver->rails_flushing = flow->circuit->rail_count;
    for (unsigned rail = 0; rail < flow->circuit->rail_count; rail++) {
        struct chunk *chunk =
            chunk_new(flow->worker, &flow->circuit->lanes[rail], receiver->flush_view->region->id);
        chunk->write = (struct fabric_write){.offset = offset};
        chunk_dispatch(flow->worker, chunk);
    }
    return true;
}

void receiver_rail_flushed(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    if (flow->stopped || --receiver->rails_flushing)
        return;
    view_put(receiver->flush_view);
    receiver->flush_view = NULL;
    SHARED_PUBLISH(flow->ring->flushed, ++receiver->flushed);
    /* The next flush may have been posted, and its bell answered, meanwhile. */
    flow_heat(flow);
}
