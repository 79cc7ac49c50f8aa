#include "daemon/engine/msg/receiver.h"

#include <string.h>

#include "daemon/engine/core/gate.h"
#include "daemon/engine/msg/cts.h"
#include "daemon/engine/msg/deliver.h"
#include "daemon/engine/msg/flush.h"
#include "daemon/engine/msg/grants.h"
#include "daemon/engine/msg/rx_sched.h"
#include "daemon/memory/guard.h"

/* How long a record may wait for a packet to ride in. The CTS that follows a small message is
 * seldom needed. */
#define WRITE_ACK_DELAY (200 * MICROSECOND)
#define CTS_DELAY UNHURRIED_DELAY

enum {
    WRITES_PER_ACK = 4,
    /* A sender with so many to fill is in no hurry for the next. */
    AMPLE_RECEIVES = 12,
};

struct early_message {
    uint32_t size;
    bool released;
    uint8_t bytes[];
};

static bool accept_size(struct receiver *receiver, struct incoming *buffer, size_t size)
{
    if (size > buffer->capacity) {
        flow_fail(&receiver->flow, ERROR_MESSAGE_SIZE,
                  "a send of %zu bytes met a receive of only %u", size, buffer->capacity);
        return false;
    }
    buffer->has_header = true;
    buffer->size = (uint32_t)size;
    return true;
}

static bool take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes,
                        size_t size, bool released)
{
    if (buffer->has_header || size > INLINE_MAX || !accept_size(receiver, buffer, size))
        return false;
    if (size && incoming_is_staged(buffer)) {
        grants_take_inline(receiver, buffer, bytes);
    } else if (size && !buffer->ref->region->host) {
        return false;
    } else if (size && !guarded_write(buffer->ref->region->host + buffer->offset, bytes, size)) {
        flow_fail(&receiver->flow, ERROR_BAD_BUFFER, "the memory behind a receive is gone");
        return false;
    }
    receiver->last_was_inline = true;
    buffer->receive->released += released;
    return deliver_if_complete(receiver, buffer);
}

static bool fill_eagerly(struct receiver *receiver, struct receive *receive, const void *bytes,
                         size_t size, bool released)
{
    bool comes_again = size > receive->buffers[0].capacity && receiver->flow.epoch->truncates;
    return comes_again || take_inline(receiver, receive->buffers, bytes, size, released);
}

static bool take_refs(struct flow *flow, struct receive *receive, struct receive_slot *slot,
                      unsigned count)
{
    bool may_have_landed = false;
    if (SHARED_GET(flow->ring->purpose) == RING_SIGNALS) {
        may_have_landed = SHARED_GET(slot->taken) == receive->number + 1;
        SHARED_SET(slot->taken, receive->number + 1);
    }
    while (receive->count < count) {
        const struct receive_buffer *posted = &slot->buffers[receive->count];
        struct incoming *buffer = &receive->buffers[receive->count++];
        *buffer = (struct incoming){.offset = SHARED_GET(posted->offset),
                                    .capacity = may_have_landed ? 0 : SHARED_GET(posted->size),
                                    .tag = SHARED_GET(posted->tag),
                                    .receive = receive};
        if (buffer->capacity && !(buffer->ref = flow_take_ref(flow, SHARED_GET(posted->region),
                                                              buffer->offset, buffer->capacity)))
            return false;
    }
    return true;
}

static void note_regularity(struct receiver *receiver, const struct receive *receive)
{
    struct record_target first = {.tag = receive->buffers[0].tag,
                                  .flags = incoming_flags(receive->buffers)};
    if (receive->number == receiver->flow.epoch->delivered)
        receiver->regular_tag = first.tag;
    if (receive->number < receiver->first_irregular &&
        !record_target_is_regular(receive->count, &first, receiver->regular_tag))
        receiver->first_irregular = receive->number;
}

static void note_gpu_target(struct receiver *receiver, const struct receive *receive)
{
    for (const struct incoming *each = receive->buffers; each < receive->buffers + receive->count;
         each++)
        if (each->ref && mechanism_is_gpu_direct(each->ref->region->mechanism))
            receiver->gpu_target = (struct gpu_target){true, each->ref->region->id, each->offset};
}

static uint64_t cts_delay(const struct receiver *receiver, bool regular)
{
    if (!receiver->flow.has_board)
        return regular && receiver->last_was_inline ? CTS_DELAY : 0;
    return receiver->cts_count - receiver->delivered >= AMPLE_RECEIVES ? MIDSTREAM_DELAY : 0;
}

static bool take_receive(struct receiver *receiver, struct receive_slot *slot)
{
    struct flow *flow = &receiver->flow;
    unsigned count = SHARED_GET(slot->count), at = receiver->taken % RECEIVE_SLOTS;
    struct receive *receive = pool_take(&flow->worker->receives, sizeof *receive);
    memset(receive, 0, offsetof(struct receive, buffers));
    receive->number = receiver->taken;
    if (!count || count > GROUP_MAX || !take_refs(flow, receive, slot, count)) {
        receive_free(receiver, receive);
        return false;
    }
    assert(receiver->taken < receiver->delivered + RECEIVE_SLOTS);
    receiver->receives[at] = receive;
    receiver->taken++;
    if (flow_is_gated(flow))
        rx_sched_charge(receiver, receive);
    else
        receiver->has_rivals = false;
    note_regularity(receiver, receive);
    note_gpu_target(receiver, receive);
    bool regular = receive->number < receiver->first_irregular;
    flow_schedule_tx(flow, cts_delay(receiver, regular));

    struct early_message *early = receiver->early[at];
    receiver->early[at] = NULL;
    bool valid = !early || !regular ||
                 fill_eagerly(receiver, receive, early->bytes, early->size, early->released);
    free(early);
    return valid;
}

static bool poll_receives(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    uint64_t before = receiver->taken;
    /* Bounded, since an eager send may deliver a receive as soon as it is taken. */
    uint64_t end = receiver->delivered + RECEIVE_SLOTS;
    while (receiver->taken < end && !flow->stopped) {
        struct receive_slot *slot = &flow->ring->receives[receiver->taken % RECEIVE_SLOTS];
        if (SHARED_ACQUIRE(slot->sequence) != receiver->taken + 1 ||
            (flow_is_gated(flow) && !rx_sched_admits(receiver)))
            break;
        __builtin_prefetch(&flow->ring->receives[(receiver->taken + 1) % RECEIVE_SLOTS]);
        if (!take_receive(receiver, slot))
            flow_fail(flow, ERROR_CORRUPT_RING, "the job has corrupted its ring");
    }
    if (receiver->taken == before)
        return flush_poll(receiver);
    deliver_note_waiting(receiver);
    return true;
}

static void start(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    receiver->delivered = receiver->cts_count = receiver->taken = flow->epoch->delivered;
    receiver->told_delivered = receiver->delivered;
    receiver->first_irregular = UINT64_MAX;
    receiver->flushed = SHARED_GET(flow->ring->flushed);
    receiver->sender_dozes = flow->epoch->lanes->received;
    rx_sched_start(receiver);
}

static bool take_eager(struct receiver *receiver, uint64_t number, const uint8_t *bytes,
                       size_t size, bool released)
{
    struct receive *receive = receiver_find(receiver, number);
    /* One that was too long may be overtaken by its truncated copy. */
    if (number >= receiver->first_irregular ||
        (number < receiver->delivered && receiver->flow.epoch->truncates))
        return true;
    if (receive)
        return fill_eagerly(receiver, receive, bytes, size, released);

    struct early_message **early = &receiver->early[number % RECEIVE_SLOTS];
    if (number < receiver->taken || number >= receiver->delivered + RECEIVE_SLOTS || *early)
        return false;
    *early = alloc_zeroed(1, sizeof **early + size);
    (*early)->size = (uint32_t)size;
    (*early)->released = released;
    memcpy((*early)->bytes, bytes, size);
    return true;
}

static bool take_header(struct receiver *receiver, struct incoming *buffer, const uint8_t *body,
                        size_t size)
{
    struct record_header header;
    if (size != sizeof header || buffer->has_header)
        return false;
    memcpy(&header, body, sizeof header);
    bool needs_grants = incoming_is_staged(buffer);
    if (needs_grants != !header.chunks || !header.size ||
        !accept_size(receiver, buffer, header.size))
        return false;
    buffer->chunks = header.chunks;
    receiver->last_was_inline = false;
    buffer->is_expected = buffer->receive->is_charged;
    if (buffer->is_expected)
        rx_sched_note_progress(receiver, 1);
    if (needs_grants) {
        list_append(&receiver->ungranted, &buffer->in_ungranted);
        flow_await_write(&receiver->flow);
        flow_schedule_tx(&receiver->flow, 0);
    }
    return deliver_if_complete(receiver, buffer);
}

static bool take_record(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size)
{
    struct receiver *receiver = receiver_of(flow);
    bool released = record->index & RECORD_RELEASED;
    unsigned index = record->index & ~RECORD_RELEASED;
    if (record->type == RECORD_EAGER)
        return !flow->has_board && take_eager(receiver, record->number, body, size, released);
    if (record->type == RECORD_DOZING) {
        receiver->sender_dozes = flow->epoch->lanes->owes_pong = true;
        flow_schedule_tx(flow, 0);
        return true;
    }

    struct receive *receive = receiver_find(receiver, record->number);
    if (!receive || index >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[index];
    if (record->type == RECORD_INLINE)
        return take_inline(receiver, buffer, body, size, released);
    return record->type == RECORD_HEADER && take_header(receiver, buffer, body, size);
}

static bool take_whole_write(struct receiver *receiver, struct incoming *buffer, uint32_t name,
                             uint32_t length)
{
    if (buffer->has_header || !length || !accept_size(receiver, buffer, length))
        return false;
    buffer->chunks = 1;
    buffer->receive->released += (name & IMMEDIATE_RELEASED) != 0;
    receiver->last_was_inline = false;
    return true;
}

static bool take_write(struct flow *flow, unsigned rail, uint32_t name, uint32_t length)
{
    struct receiver *receiver = receiver_of(flow);
    bool overdue = ++receiver->arrived - receiver->told_arrived >= WRITES_PER_ACK;
    flow_schedule_tx(flow, overdue ? DELIVERY_ACK_DELAY : WRITE_ACK_DELAY);
    if (name & IMMEDIATE_STAGED)
        return grants_take_write(receiver, rail, name - IMMEDIATE_STAGED);

    uint64_t ahead = (name / GROUP_MAX - receiver->delivered) & (flow_immediate_receives(flow) - 1);
    struct receive *receive = receiver_find(receiver, receiver->delivered + ahead);
    if (!receive || name % GROUP_MAX >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[name % GROUP_MAX];
    bool is_whole = name & IMMEDIATE_WHOLE && !flow->epoch->legacy;
    if (incoming_is_staged(buffer) ||
        (is_whole && !take_whole_write(receiver, buffer, name, length)))
        return false;
    buffer->arrived++;
    buffer->arrived_on[rail]++;
    return deliver_if_complete(receiver, buffer);
}

static bool uses(const struct flow *flow, const struct mr_ref *ref)
{
    struct receiver *receiver = receiver_of(flow);
    bool used = receiver->flush_ref == ref;
    for (uint64_t number = receiver->delivered; number < receiver->taken; number++) {
        const struct receive *receive = receiver_find(receiver, number);
        for (unsigned i = 0; i < receive->count; i++)
            used |= receive->buffers[i].ref == ref;
    }
    return used;
}

static void feed(struct flow *flow)
{
    list_remove(&flow->in_starved);
    flow_schedule_tx(flow, 0);
}

static void stop(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    rx_sched_stop(receiver);
    flow->epoch->needs_fence = receiver->cts_count > receiver->delivered;
    flow->epoch->reached_gpu = receiver->gpu_target.exists;
}

static void release(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    grants_release(receiver);
    mr_ref_put(receiver->flush_ref);
    for (uint64_t number = receiver->delivered; number < receiver->taken; number++)
        receive_free(receiver, receiver_find(receiver, number));
    for (unsigned slot = 0; slot < RECEIVE_SLOTS; slot++)
        free(receiver->early[slot]);
}

const struct flow_ops receiver_ops = {
    .size = sizeof(struct receiver),
    .start = start,
    .poll = poll_receives,
    .feed = feed,
    .take_record = take_record,
    .take_write = take_write,
    .flush_delivered = flush_delivered,
    .flushed = flush_rail_done,
    .compose = cts_compose,
    .uses = uses,
    .stop = stop,
    .release = release,
};
