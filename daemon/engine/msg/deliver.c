#include "daemon/engine/msg/deliver.h"

#include "daemon/engine/msg/rx_sched.h"

void deliver_note_waiting(struct receiver *receiver)
{
    const struct receive *oldest = receiver_find(receiver, receiver->delivered);
    if (!oldest || SHARED_GET(receiver->flow.ring->purpose) == RING_COMMANDS) {
        flow_wait_for(&receiver->flow, WAITING_FOR_NOTHING);
        return;
    }
    const struct incoming *awaited = oldest->buffers;
    while (awaited->complete)
        awaited++;
    SHARED_SET(receiver->flow.epoch->counters->tag, awaited->tag);
    flow_wait_for(&receiver->flow,
                  awaited->has_header || awaited->arrived ? WAITING_FOR_WIRE : WAITING_FOR_SENDER);
}

void receive_free(struct receiver *receiver, struct receive *receive)
{
    for (unsigned i = 0; i < receive->count; i++)
        mr_ref_put(receive->buffers[i].ref);
    pool_give(&receiver->flow.worker->receives, receive);
}

/* Completions carry no lengths, so a striped message is put down to its rails by chunks. */
static void count_bytes(struct flow *flow, const struct incoming *buffer)
{
    uint64_t *by_nic = flow->worker->counters.bytes_received, left = buffer->size;
    for (unsigned rail = 1; buffer->arrived && rail < flow->epoch->rail_count; rail++) {
        uint64_t part = (uint64_t)buffer->size * buffer->arrived_on[rail] / buffer->arrived;
        COUNT_UP(by_nic[flow->epoch->rails[rail].nic], part);
        left -= part;
    }
    COUNT_UP(by_nic[flow->epoch->rails[0].nic], left);
    flow_count_message(flow, buffer->size);
}

static uint64_t ack_delay(const struct receiver *receiver, const struct receive *receive)
{
    bool has_few = receiver->delivered - receiver->told_delivered < RECEIVE_SLOTS / 4;
    if (has_few && receive->released == receive->count)
        return UNHURRIED_DELAY;
    if (!receiver->flow.has_board)
        return DELIVERY_ACK_DELAY;
    return has_few && receiver->taken > receiver->delivered ? MIDSTREAM_DELAY : 0;
}

static void deliver_in_order(struct receiver *receiver)
{
    struct flow *flow = &receiver->flow;
    struct receive *receive;
    while ((receive = receiver_find(receiver, receiver->delivered)) &&
           receive->complete == receive->count) {
        struct receive_slot *slot = &flow->ring->receives[receive->number % RECEIVE_SLOTS];
        for (unsigned i = 0; i < receive->count; i++) {
            count_bytes(flow, &receive->buffers[i]);
            SHARED_SET(slot->buffers[i].received, receive->buffers[i].size);
        }
        if (receive->is_charged)
            rx_sched_settle(receiver, receive);
        SHARED_SET(flow->epoch->counters->moved_at, flow->worker->now);
        SHARED_SET(flow->epoch->counters->tag, receive->buffers[0].tag);
        /* So that each message's wait counts as one, however many receives are posted. */
        flow_wait_for(flow, WAITING_FOR_NOTHING);
        SHARED_PUBLISH(slot->done, ++receiver->delivered);
        flow_schedule_tx(flow, ack_delay(receiver, receive));
        receive_free(receiver, receive);
    }
    if (receiver->cts_count < receiver->delivered)
        receiver->cts_count = receiver->delivered;
}

bool deliver_if_complete(struct receiver *receiver, struct incoming *buffer)
{
    if (buffer->complete || (buffer->has_header && buffer->arrived > buffer->chunks))
        return false;
    buffer->complete = buffer->has_header && buffer->arrived == buffer->chunks &&
                       !list_is_linked(&buffer->in_ungranted);
    if (buffer->receive->is_charged)
        rx_sched_note_progress(receiver, buffer->complete && buffer->is_expected ? -1 : 0);
    if (buffer->complete) {
        buffer->receive->complete++;
        deliver_in_order(receiver);
    }
    deliver_note_waiting(receiver);
    return true;
}
