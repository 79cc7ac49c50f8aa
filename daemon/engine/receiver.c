#include "daemon/engine/receiver.h"

#include <string.h>

#include "daemon/memory/guard.h"

/* How long a record may wait for a packet to ride in. An acknowledgement waits just long enough
 * for a prompt reply. The CTS that follows a small message is seldom needed. */
#define DELIVERY_ACK_DELAY (2 * MICROSECOND)
#define WRITE_ACK_DELAY (200 * MICROSECOND)
#define CTS_DELAY (30 * MICROSECOND)

enum {
    WRITES_PER_ACK = 4
};

struct early_message {
    uint32_t size;
    uint8_t bytes[];
};

static struct receive *find_receive(struct receiver *receiver, uint64_t number)
{
    return number >= receiver->delivered && number < receiver->taken
               ? receiver->receives[number % RECEIVE_SLOTS]
               : NULL;
}

static void note_waiting(struct receiver *receiver)
{
    const struct receive *oldest = find_receive(receiver, receiver->delivered);
    flow_wait_for(&receiver->flow, !oldest         ? WAITING_FOR_NOTHING
                                   : oldest->begun ? WAITING_FOR_WIRE
                                                   : WAITING_FOR_SENDER);
}

static void free_receive(struct receiver *receiver, struct receive *receive)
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

static void deliver_in_order(struct receiver *receiver)
{
    struct flow *flow = &receiver->flow;
    struct receive *receive;
    while ((receive = find_receive(receiver, receiver->delivered)) &&
           receive->complete == receive->count) {
        struct receive_slot *slot = &flow->ring->receives[receive->number % RECEIVE_SLOTS];
        for (unsigned i = 0; i < receive->count; i++) {
            count_bytes(flow, &receive->buffers[i]);
            SHARED_SET(slot->buffers[i].received, receive->buffers[i].size);
        }
        SHARED_PUBLISH(slot->done, ++receiver->delivered);
        free_receive(receiver, receive);
        flow_schedule_tx(flow, DELIVERY_ACK_DELAY);
    }
    if (receiver->cts_count < receiver->delivered)
        receiver->cts_count = receiver->delivered;
}

bool receiver_check_complete(struct receiver *receiver, struct incoming *buffer)
{
    if (buffer->complete || (buffer->has_header && buffer->arrived > buffer->chunks))
        return false;
    buffer->receive->begun = true;
    if (buffer->has_header && buffer->arrived == buffer->chunks &&
        !list_is_linked(&buffer->in_ungranted)) {
        buffer->complete = true;
        buffer->receive->complete++;
        deliver_in_order(receiver);
    }
    note_waiting(receiver);
    return true;
}

static uint32_t target_flags(const struct incoming *buffer)
{
    if (incoming_is_staged(buffer))
        return TARGET_STAGED | TARGET_TAKES_INLINE;
    return !buffer->ref || buffer->ref->region->host ? TARGET_TAKES_INLINE : 0;
}

static bool accept_size(struct receiver *receiver, struct incoming *buffer, size_t size)
{
    if (size > buffer->capacity) {
        flow_fail(&receiver->flow, FAILURE_USAGE, "a send of %zu bytes met a receive of only %u",
                  size, buffer->capacity);
        return false;
    }
    buffer->has_header = true;
    buffer->size = (uint32_t)size;
    return true;
}

static bool take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes,
                        size_t size)
{
    if (buffer->has_header || size > INLINE_MAX || !accept_size(receiver, buffer, size))
        return false;
    if (size && incoming_is_staged(buffer)) {
        grants_take_inline(receiver, buffer, bytes);
    } else if (size && !buffer->ref->region->host) {
        return false;
    } else if (size && !guarded_write(buffer->ref->region->host + buffer->offset, bytes, size)) {
        flow_fail(&receiver->flow, FAILURE_USAGE, "the memory behind a receive is gone");
        return false;
    }
    receiver->last_was_inline = true;
    return receiver_check_complete(receiver, buffer);
}

static bool take_refs(struct flow *flow, struct receive *receive, struct receive_slot *slot,
                      unsigned count)
{
    while (receive->count < count) {
        const struct receive_buffer *posted = &slot->buffers[receive->count];
        struct incoming *buffer = &receive->buffers[receive->count++];
        *buffer = (struct incoming){.offset = SHARED_GET(posted->offset),
                                    .capacity = SHARED_GET(posted->size),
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
                                  .flags = target_flags(receive->buffers)};
    if (receive->number == receiver->flow.epoch->delivered)
        receiver->regular_tag = first.tag;
    if (receive->number < receiver->first_irregular &&
        !record_target_is_regular(receive->count, &first, receiver->regular_tag))
        receiver->first_irregular = receive->number;
}

static bool take_receive(struct receiver *receiver, struct receive_slot *slot)
{
    struct flow *flow = &receiver->flow;
    unsigned count = SHARED_GET(slot->count), at = receiver->taken % RECEIVE_SLOTS;
    struct receive *receive = pool_take(&flow->worker->receives, sizeof *receive);
    memset(receive, 0, offsetof(struct receive, buffers));
    receive->number = receiver->taken;
    if (!count || count > GROUP_MAX || !take_refs(flow, receive, slot, count)) {
        free_receive(receiver, receive);
        return false;
    }
    receiver->receives[at] = receive;
    receiver->taken++;
    note_regularity(receiver, receive);
    bool regular = receive->number < receiver->first_irregular;
    flow_schedule_tx(flow, regular && receiver->last_was_inline ? CTS_DELAY : 0);

    struct early_message *early = receiver->early[at];
    receiver->early[at] = NULL;
    bool valid =
        !early || !regular || take_inline(receiver, receive->buffers, early->bytes, early->size);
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
        if (SHARED_ACQUIRE(slot->sequence) != receiver->taken + 1)
            break;
        __builtin_prefetch(&flow->ring->receives[(receiver->taken + 1) % RECEIVE_SLOTS]);
        if (!take_receive(receiver, slot))
            flow_fail(flow, FAILURE_USAGE, "the job has corrupted its ring");
    }
    if (receiver->taken == before)
        return flush_poll(receiver);
    note_waiting(receiver);
    return true;
}

static void start(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    receiver->delivered = receiver->cts_count = receiver->taken = flow->epoch->delivered;
    receiver->told_delivered = receiver->delivered;
    receiver->first_irregular = UINT64_MAX;
    receiver->flushed = SHARED_GET(flow->ring->flushed);
}

static bool take_eager(struct receiver *receiver, uint64_t number, const uint8_t *bytes,
                       size_t size)
{
    struct receive *receive = find_receive(receiver, number);
    if (number >= receiver->first_irregular)
        return true;
    if (receive)
        return take_inline(receiver, receive->buffers, bytes, size);

    struct early_message **early = &receiver->early[number % RECEIVE_SLOTS];
    if (number < receiver->taken || number >= receiver->delivered + RECEIVE_SLOTS || *early)
        return false;
    *early = alloc_zeroed(1, sizeof **early + size);
    (*early)->size = (uint32_t)size;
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
    if (needs_grants) {
        list_append(&receiver->ungranted, &buffer->in_ungranted);
        flow_schedule_tx(&receiver->flow, 0);
    }
    return receiver_check_complete(receiver, buffer);
}

static bool take_record(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size)
{
    struct receiver *receiver = receiver_of(flow);
    if (record->type == RECORD_EAGER)
        return take_eager(receiver, record->number, body, size);

    struct receive *receive = find_receive(receiver, record->number);
    if (!receive || record->index >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[record->index];
    if (record->type == RECORD_INLINE)
        return take_inline(receiver, buffer, body, size);
    return record->type == RECORD_HEADER && take_header(receiver, buffer, body, size);
}

bool receiver_take_write(struct flow *flow, unsigned rail, uint32_t name)
{
    struct receiver *receiver = receiver_of(flow);
    bool overdue = ++receiver->arrived - receiver->told_arrived >= WRITES_PER_ACK;
    flow_schedule_tx(flow, overdue ? DELIVERY_ACK_DELAY : WRITE_ACK_DELAY);
    if (name & IMMEDIATE_STAGED)
        return grants_take_write(receiver, rail, name - IMMEDIATE_STAGED);

    uint64_t ahead = ((name >> 3) - receiver->delivered) % IMMEDIATE_RECEIVES;
    struct receive *receive = find_receive(receiver, receiver->delivered + ahead);
    if (!receive || name % GROUP_MAX >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[name % GROUP_MAX];
    if (incoming_is_staged(buffer))
        return false;
    buffer->arrived++;
    buffer->arrived_on[rail]++;
    return receiver_check_complete(receiver, buffer);
}

void receiver_complete_target(const struct receiver *receiver, struct record_target *target,
                              const struct mr_ref *ref)
{
    const struct conn_epoch *epoch = receiver->flow.epoch;
    uint64_t *keys = (void *)(target + 1);
    target->address = ref ? target->address + ref->mrs[epoch->rails[0].nic]->remote_base : 0;
    for (unsigned rail = 0; rail < epoch->rail_count; rail++)
        keys[rail] = ref ? ref->mrs[epoch->rails[rail].nic]->key : 0;
}

static void write_target(const struct receiver *receiver, void *out, const struct incoming *buffer)
{
    *(struct record_target *)out = (struct record_target){.address = buffer->offset,
                                                          .size = buffer->capacity,
                                                          .tag = buffer->tag,
                                                          .flags = target_flags(buffer)};
    receiver_complete_target(receiver, out, incoming_is_staged(buffer) ? NULL : buffer->ref);
}

static void compose(struct flow *flow, struct packet *packet)
{
    struct receiver *receiver = receiver_of(flow);
    struct lane *lane = flow->epoch->lanes;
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
        const struct receive *receive = find_receive(receiver, receiver->cts_count);
        uint8_t *targets = packet_add(packet, lane, RECORD_CTS, receive->number, receive->count,
                                      receive->count * each);
        if (!targets)
            return;
        for (unsigned i = 0; i < receive->count; i++)
            write_target(receiver, targets + i * each, &receive->buffers[i]);
    }
    grants_compose(receiver, packet);
}

static bool uses(const struct flow *flow, const struct mr_ref *ref)
{
    struct receiver *receiver = receiver_of(flow);
    bool used = receiver->flush_ref == ref;
    for (uint64_t number = receiver->delivered; number < receiver->taken; number++) {
        const struct receive *receive = find_receive(receiver, number);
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
    const struct receiver *receiver = receiver_of(flow);
    flow->epoch->needs_fence = receiver->cts_count > receiver->delivered;
}

static void release(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    grants_release(receiver);
    mr_ref_put(receiver->flush_ref);
    for (uint64_t number = receiver->delivered; number < receiver->taken; number++)
        free_receive(receiver, find_receive(receiver, number));
    for (unsigned slot = 0; slot < RECEIVE_SLOTS; slot++)
        free(receiver->early[slot]);
}

const struct flow_ops receiver_ops = {
    .size = sizeof(struct receiver),
    .start = start,
    .poll = poll_receives,
    .feed = feed,
    .take_record = take_record,
    .compose = compose,
    .uses = uses,
    .stop = stop,
    .release = release,
};
