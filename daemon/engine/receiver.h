/* The receiving flow, in three parts: receiver.c announces and delivers, grants.c brings
 * messages to staged GPU memory, and flush.c serves NCCL's iflush. The home worker's. */
#pragma once

#include "daemon/engine/flow.h"

struct incoming {
    struct view *view;
    uint64_t offset;
    uint32_t capacity;
    int32_t tag;

    bool described, complete;
    uint32_t size;
    /* Writes expected and landed. Either may be known first. */
    uint32_t chunks, landed;
    uint32_t landed_on[RAILS_MAX];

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
    uint64_t delivered, announced, taken;
    struct receive *receives[RECEIVE_SLOTS];
    /* Guesses that came before their receives. */
    struct early_message *early[RECEIVE_SLOTS];
    /* The first receive for which guesses do not hold. */
    uint64_t first_irregular;
    int32_t regular_tag;
    bool last_was_inline;

    uint64_t landed;
    /* What the sender was last told. */
    uint64_t told_delivered, told_landed;

    struct list ungranted, grants;
    unsigned grant_count;

    uint64_t flushed;
    unsigned rails_flushing;
    struct view *flush_view;
};

static inline struct receiver *receiver_of(const struct flow *flow)
{
    return CONTAINER_OF(flow, struct receiver, flow);
}

static inline bool incoming_is_staged(const struct incoming *buffer)
{
    return buffer->view && buffer->view->region->way == WAY_GPU_STAGED;
}

static inline size_t receiver_target_size(const struct receiver *receiver)
{
    return sizeof(struct record_target) + receiver->flow.circuit->rail_count * sizeof(uint64_t);
}

/* Turns the target's offset into an address, and appends each rail's key. `view` may be NULL. */
void receiver_complete_target(const struct receiver *receiver, struct record_target *target,
                              const struct view *view);
/* Delivers the message if all of it is there. False if more has landed than was described. */
bool receiver_check_complete(struct receiver *receiver, struct incoming *buffer);

/* An inline message needs no grant. `bytes` stay the caller's. */
void grants_take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes);
void grants_compose(struct receiver *receiver, struct packet *packet);
bool grants_take_landing(struct receiver *receiver, unsigned rail, unsigned piece);
void grants_release(struct receiver *receiver);

/* False if there is no new flush in the ring. */
bool flush_poll(struct receiver *receiver);
