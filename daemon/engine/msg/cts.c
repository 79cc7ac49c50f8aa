#include "daemon/engine/msg/cts.h"

#include "daemon/engine/msg/board.h"
#include "daemon/engine/msg/grants.h"

static void write_target(const struct receiver *receiver, void *out, const struct incoming *buffer)
{
    *(struct record_target *)out = (struct record_target){
        .address = buffer->offset,
        .size = buffer->capacity,
        .tag = buffer->tag,
        .flags = incoming_flags(buffer) | (receiver->has_rivals ? TARGET_WANTS_HEADER : 0)};
    receiver_complete_target(receiver, out, incoming_is_staged(buffer) ? NULL : buffer->ref);
}

static bool owes_ack(const struct receiver *receiver)
{
    return receiver->told_delivered != receiver->delivered ||
           receiver->told_arrived != receiver->arrived;
}

/* Every notice acknowledges too. */
static struct notice new_notice(const struct receiver *receiver, uint64_t number)
{
    return (struct notice){number, receiver->delivered, .arrived = receiver->arrived};
}

static bool post_run(struct receiver *receiver, unsigned slot, struct notice *notices,
                     unsigned count)
{
    if (!count || !board_write(&receiver->flow, slot, notices, count))
        return false;
    receiver->told_delivered = receiver->delivered;
    receiver->told_arrived = receiver->arrived;
    return true;
}

/* Receives in neighbouring slots share one write. */
static bool post_next_receives(struct receiver *receiver)
{
    struct notice run[RECEIVE_SLOTS];
    unsigned first = receiver->cts_count % RECEIVE_SLOTS, count = 0;
    for (; first + count < RECEIVE_SLOTS; count++) {
        const struct receive *receive = receiver_find(receiver, receiver->cts_count + count);
        if (!receive || receive->count > 1 || receiver->flow.epoch->rail_count > NOTICE_RAILS)
            break;
        run[count] = new_notice(receiver, receive->number + 1);
        write_target(receiver, (char *)&run[count] + offsetof(struct notice, target),
                     receive->buffers);
    }
    if (!post_run(receiver, first, run, count))
        return false;
    receiver->cts_count += count;
    return true;
}

/* What does not fit the board, or the fabric does not take, is left for a packet. */
static void post_notices(struct receiver *receiver)
{
    while (receiver->cts_count < receiver->taken)
        if (!post_next_receives(receiver))
            return;
    if (!owes_ack(receiver))
        return;
    struct notice ack = new_notice(receiver, receiver->ack_notices + 1);
    if (post_run(receiver, BOARD_ACK_SLOT, &ack, 1))
        receiver->ack_notices++;
}

static void add_records(struct receiver *receiver, struct packet *packet)
{
    struct lane *lane = receiver->flow.epoch->lanes;
    if (owes_ack(receiver)) {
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

void cts_compose(struct flow *flow, struct packet *packet)
{
    struct receiver *receiver = receiver_of(flow);
    uint32_t length_before = packet->length;
    assert(receiver->delivered <= receiver->cts_count && receiver->cts_count <= receiver->taken);
    if (flow->has_board && !receiver->sender_dozes)
        post_notices(receiver);
    add_records(receiver, packet);
    receiver->sender_dozes &= packet->length == length_before;
}
