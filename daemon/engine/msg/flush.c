#include "daemon/engine/msg/flush.h"

#include "daemon/engine/core/chunk.h"

static void read_on_each_rail(struct receiver *receiver, uint32_t region, uint64_t offset)
{
    struct flow *flow = &receiver->flow;
    receiver->rails_flushing += flow->epoch->rail_count;
    for (unsigned rail = 0; rail < flow->epoch->rail_count; rail++) {
        struct chunk *chunk = chunk_new(flow->worker, &flow->epoch->lanes[rail], region);
        chunk->write = (struct fabric_write){.offset = offset};
        chunk_dispatch(flow->worker, chunk);
    }
}

bool flush_poll(struct receiver *receiver)
{
    struct flow *flow = &receiver->flow;
    struct flush_slot *slot = &flow->ring->flushes[receiver->flushed % FLUSH_SLOTS];
    if (flow->stopped || receiver->flush_ref ||
        SHARED_ACQUIRE(slot->sequence) != receiver->flushed + 1)
        return false;

    uint64_t offset = SHARED_GET(slot->offset);
    receiver->flush_ref = flow_take_ref(flow, SHARED_GET(slot->region), offset, 1);
    if (!receiver->flush_ref)
        return false;
    if (!region_is_on_nics(receiver->flush_ref->region)) {
        flow_fail(flow, ERROR_BAD_BUFFER, "staged memory cannot be flushed");
        return false;
    }
    read_on_each_rail(receiver, receiver->flush_ref->region->id, offset);
    return true;
}

bool flush_delivered(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    const struct gpu_target *last = &receiver->gpu_target;
    if (!last->exists || !map_get(&flow->worker_ctx->mr_refs, last->region))
        return false;
    read_on_each_rail(receiver, last->region, last->offset);
    lane_watch(flow->worker, flow->epoch->lanes);
    return true;
}

void flush_rail_done(struct flow *flow, bool failed)
{
    struct receiver *receiver = receiver_of(flow);
    assert(receiver->rails_flushing > 0);
    receiver->flush_failed |= failed;
    if (--receiver->rails_flushing)
        return;
    flow_end_last_flush(flow);
    /* A failure needs no report: the fabric says why the link broke. */
    if (flow->stopped || receiver->flush_failed)
        return;
    mr_ref_put(receiver->flush_ref);
    receiver->flush_ref = NULL;
    SHARED_PUBLISH(flow->ring->flushed, ++receiver->flushed);
    /* The next flush may have been posted, and its doorbell answered, meanwhile. */
    flow_heat(flow);
}
