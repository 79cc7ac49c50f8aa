#include "daemon/engine/msg/cts.h"

#include "daemon/engine/msg/grants.h"

static void write_target(const struct receiver *receiver, void *out, const struct incoming *buffer)
{
    *(struct record_target *)out = (struct record_target){.address = buffer->offset,
                                                          .size = buffer->capacity,
                                                          .tag = buffer->tag,
                                                          .flags = incoming_flags(buffer)};
    receiver_complete_target(receiver, out, incoming_is_staged(buffer) ? NULL : buffer->ref);
}

void cts_compose(struct flow *flow, struct packet *packet)
{
    struct receiver *receiver = receiver_of(flow);
    struct lane *lane = flow->epoch->lanes;
    assert(receiver->delivered <= receiver->cts_count && receiver->cts_count <= receiver->taken);
    if (receiver->told_delivered != receiver->delivered ||
        receiver->told_arrived != receiver->arrived) {
        struct record_ack *ack =
            packet_add(packet, lane, RECORD_ACK, receiver->delivered, 0, sizeof *ack);
        if (!ack)
            return;
        receiver->told_delivered = receiver->delivered;
        receiver->told_arrived = ack->arrived = receiver->arrived;
    }
    size_t each = receiver_target_size(receiver);
    for (; receiver->cts_count < receiver->taken; receiver->cts_count++) {
        const struct receive *receive = receiver_find(receiver, receiver->cts_count);
        uint8_t *targets = packet_add(packet, lane, RECORD_CTS, receive->number, receive->count,
                                      receive->count * each);
        if (!targets)
            return;
        for (unsigned i = 0; i < receive->count; i++)
            write_target(receiver, targets + i * each, &receive->buffers[i]);
    }
    grants_compose(receiver, packet);
}
