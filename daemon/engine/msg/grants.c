#include "daemon/engine/msg/grants.h"

#include <string.h>

#include "daemon/engine/core/staging.h"
#include "daemon/engine/msg/deliver.h"

enum {
    GRANTS_PER_CONNECTION = 32
};

struct grant {
    struct gpu_copy copy;
    struct list in_receiver;
    struct receiver *receiver;
    struct incoming *buffer;
    unsigned staging_buffer;
    uint32_t offset;
    bool arrived;
};

struct inline_copy {
    struct gpu_copy copy;
    struct receiver *receiver;
    struct incoming *buffer;
    uint8_t bytes[];
};

static void free_grant(struct grant *grant)
{
    staging_give_back(grant->receiver->flow.epoch->job_ctx, grant->staging_buffer);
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
    flow_note_landed_write(&receiver->flow,
                           receiver->grant_count || !list_is_empty(&receiver->ungranted));
    buffer->arrived++;
    deliver_if_complete(receiver, buffer);
    if (!list_is_empty(&receiver->ungranted))
        flow_schedule_tx(&receiver->flow, 0);
}

static void add_grant(struct receiver *receiver, struct incoming *buffer, unsigned staging_buffer,
                      uint32_t length, void *out)
{
    struct grant *grant = NEW(struct grant);
    *grant =
        (struct grant){.copy = {.to_gpu = true,
                                .host = staging_memory(receiver->flow.worker_ctx, staging_buffer),
                                .size = length,
                                .finished = finish_grant},
                       .receiver = receiver,
                       .buffer = buffer,
                       .staging_buffer = staging_buffer,
                       .offset = buffer->granted};
    list_append(&receiver->grants, &grant->in_receiver);
    receiver->grant_count++;
    *(struct record_target *)out = (struct record_target){.address = staging_offset(staging_buffer),
                                                          .size = length,
                                                          .offset = grant->offset,
                                                          .staging_buffer = staging_buffer};
    receiver_complete_target(receiver, out,
                             map_get(&receiver->flow.worker_ctx->mr_refs, STAGING_REGION_ID));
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
        int staging_buffer = staging_take_for_receive(flow->epoch->job_ctx, length);
        if (staging_buffer < 0) {
            list_ensure(&flow->worker->starved_flows, &flow->in_starved);
            return;
        }
        void *out = packet_add(packet, flow->epoch->lanes, RECORD_GRANT, buffer->receive->number,
                               (unsigned)(buffer - buffer->receive->buffers),
                               receiver_target_size(receiver));
        if (!out) {
            staging_give_back(flow->epoch->job_ctx, (unsigned)staging_buffer);
            return;
        }
        add_grant(receiver, buffer, (unsigned)staging_buffer, length, out);
    }
}

bool grants_take_write(struct receiver *receiver, unsigned rail, unsigned staging_buffer)
{
    LIST_EACH (struct grant, grant, &receiver->grants, in_receiver) {
        if (grant->staging_buffer != staging_buffer || grant->arrived)
            continue;
        grant->arrived = true;
        grant->buffer->arrived_on[rail]++;
        flow_copy(&receiver->flow, &grant->copy, grant->buffer->ref,
                  grant->buffer->offset + grant->offset);
        return true;
    }
    return false;
}

static void finish_inline(struct message *message)
{
    struct inline_copy *held = CONTAINER_OF(message, struct inline_copy, copy.message);
    if (flow_copied(&held->receiver->flow, &held->copy)) {
        held->buffer->arrived++;
        deliver_if_complete(held->receiver, held->buffer);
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
    flow_copy(&receiver->flow, &held->copy, buffer->ref, buffer->offset);
}

void grants_release(struct receiver *receiver)
{
    LIST_EACH (struct grant, grant, &receiver->grants, in_receiver)
        free_grant(grant);
}
