/* The receiving flow, in three parts: receiver.c announces and delivers, grants.c brings
 * messages to staged GPU memory, and flush.c serves NCCL's iflush. The home worker's. */
#pragma once

#include "daemon/engine/flow.h"

struct incoming {
    struct mr_ref *ref;
    uint64_t offset;
    uint32_t capacity;
    int32_t tag;

    bool has_header, complete;
    uint32_t size;
    /* Writes expected and landed. Either may be known first. */
    uint32_t chunks, arrived;
    uint32_t arrived_on[RAILS_MAX];

    /* For a message that needs grants. */
    struct list in_ungranted;
    struct receive *receive;
    uint32_t granted;
};

struct receive {
    uint64_t number;
    unsigned count, complete;
    bool begun;
    struct incoming buffers[GROUP_MAX];
};

struct receiver {
    struct flow flow;
    /* Receives: delivered <= announced <= taken from the ring. */
    uint64_t delivered, cts_count, taken;
    struct receive *receives[RECEIVE_SLOTS];
    /* Eager sends that came before their receives. */
    struct early_message *early[RECEIVE_SLOTS];
    /* The first receive for which eager sends do not hold. */
    uint64_t first_irregular;
    int32_t regular_tag;
    bool last_was_inline;

    uint64_t arrived;
    /* What the sender was last told. */
    uint64_t told_delivered, told_arrived;

    struct list ungranted, grants;
    unsigned grant_count;

    uint64_t flushed;
    unsigned rails_flushing;
    struct mr_ref *flush_ref;
};

static inline struct receiver *receiver_of(const struct flow *flow)
{
    return CONTAINER_OF(flow, struct receiver, flow);
}

static inline bool incoming_is_staged(const struct incoming *buffer)
{
    return buffer->ref && buffer->ref->region->mechanism == MECHANISM_GPU_STAGED;
}

static inline size_t receiver_target_size(const struct receiver *receiver)
{
    return sizeof(struct record_target) + receiver->flow.epoch->rail_count * sizeof(uint64_t);
}

/* Turns the target's offset into an address, and appends each rail's key. `reference` may be NULL.
 */
void receiver_complete_target(const struct receiver *receiver, struct record_target *target,
                              const struct mr_ref *ref);
/* Delivers the message if all of it is there. False if more has landed than was described. */
bool receiver_check_complete(struct receiver *receiver, struct incoming *buffer);

/* An inline message needs no grant. `bytes` stay the caller's. */
void grants_take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes);
void grants_compose(struct receiver *receiver, struct packet *packet);
bool grants_take_write(struct receiver *receiver, unsigned rail, unsigned staging_buffer);
void grants_release(struct receiver *receiver);

/* False if there is no new flush in the ring. */
bool flush_poll(struct receiver *receiver);
