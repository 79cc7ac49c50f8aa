/* Staging pieces are granted only to messages that have been described. Were they tied to posted
 * receives, idle connections could hold them all. */
#include <string.h>

#include "daemon/engine/pieces.h"
#include "daemon/engine/receiver.h"

enum {
    GRANTS_PER_CONNECTION = 32
};

struct grant {
    struct gpu_copy copy;
    struct list in_receiver;
    struct receiver *receiver;
    struct incoming *buffer;
    unsigned piece;
    uint32_t offset;
    bool landed;
};

struct inline_copy {
    struct gpu_copy copy;
    struct receiver *receiver;
    struct incoming *buffer;
    uint8_t bytes[];
};

static void free_grant(struct grant *grant)
{
    piece_give_back(grant->receiver->flow.circuit->tenant, grant->piece);
    grant->receiver->grant_count--;
    list_remove(&grant->in_receiver);
    free(grant);
}

static void finish_grant(struct message *message)
{
    struct grant *grant = CONTAINER_OF(message, struct grant, copy.message);
    struct receiver *receiver = grant->receiver;
    struct incoming *buffer = grant->buffer;
    if (!flow_copied(&receiver->flow, &grant->copy))
        return;
    free_grant(grant);
    buffer->landed++;
    receiver_check_complete(receiver, buffer);
    if (!list_is_empty(&receiver->ungranted))
        flow_speak(&receiver->flow, 0);
}

static void add_grant(struct receiver *receiver, struct incoming *buffer, unsigned piece,
                      uint32_t length, void *out)
{
    struct grant *grant = NEW(struct grant);
    *grant = (struct grant){.copy = {.to_gpu = true,
                                     .host = piece_memory(receiver->flow.lodger, piece),
                                     .size = length,
                                     .finished = finish_grant},
                            .receiver = receiver,
                            .buffer = buffer,
                            .piece = piece,
                            .offset = buffer->granted};
    list_append(&receiver->grants, &grant->in_receiver);
    receiver->grant_count++;
    *(struct record_target *)out = (struct record_target){
        .address = piece_offset(piece), .size = length, .offset = grant->offset, .piece = piece};
    receiver_complete_target(receiver, out,
                             map_get(&receiver->flow.lodger->views, STAGING_REGION_ID));
    buffer->chunks++;
    buffer->granted += length;
    if (buffer->granted == buffer->size)
        list_remove(&buffer->in_ungranted);
}

void grants_compose(struct receiver *receiver, struct packet *packet)
{
    struct flow *flow = &receiver->flow;
    while (!list_is_empty(&receiver->ungranted) && receiver->grant_count < GRANTS_PER_CONNECTION) {
        struct incoming *buffer = LIST_FIRST(&receiver->ungranted, struct incoming, in_ungranted);
        uint32_t length = flow_grant_length(flow, buffer->size, buffer->granted);
        int piece = piece_take_for_receive(flow->circuit->tenant, length);
        if (piece < 0) {
            list_ensure(&flow->worker->starved_flows, &flow->in_starved);
            return;
        }
        void *out = packet_add(packet, flow->circuit->lanes, RECORD_GRANT, buffer->receive->number,
                               (unsigned)(buffer - buffer->receive->buffers),
                               receiver_target_size(receiver));
        if (!out) {
            piece_give_back(flow->circuit->tenant, (unsigned)piece);
            return;
        }
        add_grant(receiver, buffer, (unsigned)piece, length, out);
    }
}

bool grants_take_landing(struct receiver *receiver, unsigned rail, unsigned piece)
{
    LIST_EACH (struct grant, grant, &receiver->grants, in_receiver) {
        if (grant->piece != piece || grant->landed)
            continue;
        grant->landed = true;
        grant->buffer->landed_on[rail]++;
        flow_copy(&receiver->flow, &grant->copy, grant->buffer->view,
                  grant->buffer->offset + grant->offset);
        return true;
    }
    return false;
}

static void finish_inline(struct message *message)
{
    struct inline_copy *held = CONTAINER_OF(message, struct inline_copy, copy.message);
    if (flow_copied(&held->receiver->flow, &held->copy)) {
        held->buffer->landed++;
        receiver_check_complete(held->receiver, held->buffer);
    }
    free(held);
}

void grants_take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes)
{
    static_assert((int)INLINE_MAX < (int)SMALL_COPY_LIMIT,
                  "only a small copy needs no pinned memory");
    struct inline_copy *held = alloc_zeroed(1, sizeof *held + buffer->size);
    held->copy = (struct gpu_copy){
        .to_gpu = true, .host = held->bytes, .size = buffer->size, .finished = finish_inline};
    held->receiver = receiver;
    held->buffer = buffer;
    memcpy(held->bytes, bytes, buffer->size);
    buffer->chunks = 1;
    flow_copy(&receiver->flow, &held->copy, buffer->view, buffer->offset);
}

void grants_release(struct receiver *receiver)
{
    LIST_EACH (struct grant, grant, &receiver->grants, in_receiver)
        free_grant(grant);
}
