/* The receiving flow. receiver.c takes receives from the ring and records from the peer, cts.c
 * tells the sender of them, grants.c brings messages to staged GPU memory, and deliver.c hands them
 * to the job. flush.c serves NCCL's iflush. The home worker's. */
#pragma once

#include "daemon/engine/core/flow.h"

struct incoming {
    struct mr_ref *ref;
    uint64_t offset;
    uint32_t capacity;
    int32_t tag;

    bool has_header, complete, is_expected;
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
    /* Of its buffers, those whose sends have completed already. */
    unsigned released;
    /* See rx_sched.h. */
    bool is_charged;
    uint64_t charged;
    struct incoming buffers[GROUP_MAX];
};

struct receiver {
    struct flow flow;
    /* Receives: delivered <= those with a CTS <= taken from the ring. */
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
    uint64_t ack_notices;
    /* It does not look at its board. */
    bool sender_dozes;

    /* See rx_sched.h. */
    bool has_rivals;
    unsigned expected;
    uint64_t last_size;

    struct list ungranted, grants;
    unsigned grant_count;

    uint64_t flushed;
    unsigned rails_flushing;
    bool flush_failed;
    struct mr_ref *flush_ref;
    /* The latest buffer on a GPU that the NIC may write. */
    struct gpu_target {
        bool exists;
        uint32_t region;
        uint64_t offset;
    } gpu_target;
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

/* NULL unless it has been taken and is not yet delivered. */
static inline struct receive *receiver_find(struct receiver *receiver, uint64_t number)
{
    return number >= receiver->delivered && number < receiver->taken
               ? receiver->receives[number % RECEIVE_SLOTS]
               : NULL;
}

static inline uint32_t incoming_flags(const struct incoming *buffer)
{
    if (incoming_is_staged(buffer))
        return TARGET_STAGED | TARGET_TAKES_INLINE;
    return !buffer->ref || buffer->ref->region->host ? TARGET_TAKES_INLINE : 0;
}

static inline uint64_t key_of(const struct fabric_mr *mr, const struct conn_epoch *epoch)
{
    return epoch->legacy && mr->has_legacy_key ? mr->legacy_key : mr->key;
}

/* Turns the target's offset into an address, and appends each rail's key. `ref` may be NULL. */
static inline void receiver_complete_target(const struct receiver *receiver,
                                            struct record_target *target, const struct mr_ref *ref)
{
    const struct conn_epoch *epoch = receiver->flow.epoch;
    uint64_t *keys = (void *)(target + 1);
    target->address = ref ? target->address + ref->mrs[epoch->rails[0].nic]->remote_base : 0;
    for (unsigned rail = 0; rail < epoch->rail_count; rail++)
        keys[rail] = ref ? key_of(ref->mrs[epoch->rails[rail].nic], epoch) : 0;
}

extern const struct flow_ops receiver_ops;
