#include "daemon/engine/receiver.h"

#include <string.h>

#include "daemon/memory/guard.h"

/* How long a record may wait for a packet to ride in. An acknowledgement waits just long enough
 * for a prompt reply. The announcement that follows a small message is seldom needed. */
#define DELIVERY_ACK_DELAY (2 * MICROSECOND)
#define LANDING_ACK_DELAY (200 * MICROSECOND)
#define ANNOUNCE_DELAY (30 * MICROSECOND)

enum {
    LANDINGS_PER_ACK = 4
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
        view_put(receive->buffers[i].view);
    pool_give(&receiver->flow.worker->receives, receive);
}

/* Completions carry no lengths, so a striped message is put down to its rails by chunks. */
static void count_bytes(struct flow *flow, const struct incoming *buffer)
{
    uint64_t *by_nic = flow->worker->counters.bytes_received, left = buffer->size;
    for (unsigned rail = 1; buffer->landed && rail < flow->circuit->rail_count; rail++) {
        uint64_t part = (uint64_t)buffer->size * buffer->landed_on[rail] / buffer->landed;
        COUNT_UP(by_nic[flow->circuit->rails[rail].nic], part);
        left -= part;
    }
    COUNT_UP(by_nic[flow->circuit->rails[0].nic], left);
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
        flow_speak(flow, DELIVERY_ACK_DELAY);
    }
    if (receiver->announced < receiver->delivered)
        receiver->announced = receiver->delivered;
}

bool receiver_check_complete(struct receiver *receiver, struct incoming *buffer)
{
    if (buffer->complete || (buffer->described && buffer->landed > buffer->chunks))
        return false;
    buffer->receive->begun = true;
    if (buffer->described && buffer->landed == buffer->chunks &&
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
    return !buffer->view || buffer->view->region->host ? TARGET_TAKES_INLINE : 0;
}

static bool accept_size(struct receiver *receiver, struct incoming *buffer, size_t size)
{
    if (size > buffer->capacity) {
        flow_fail(&receiver->flow, FAILURE_USAGE, "a send of %zu bytes met a receive of only %u",
                  size, buffer->capacity);
        return false;
    }
    buffer->described = true;
    buffer->size = (uint32_t)size;
    return true;
}

static bool take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes,
                        size_t size)
{
    if (buffer->described || size > INLINE_MAX || !accept_size(receiver, buffer, size))
        return false;
    if (size && incoming_is_staged(buffer)) {
        grants_take_inline(receiver, buffer, bytes);
    } else if (size && !buffer->view->region->host) {
        return false;
    } else if (size && !guarded_write(buffer->view->region->host + buffer->offset, bytes, size)) {
        flow_fail(&receiver->flow, FAILURE_USAGE, "the memory behind a receive is gone");
        return false;
    }
    receiver->last_was_inline = true;
    return receiver_check_complete(receiver, buffer);
}

static bool take_views(struct flow *flow, struct receive *receive, struct receive_slot *slot,
                       unsigned count)
{
    while (receive->count < count) {
        const struct receive_buffer *posted = &slot->buffers[receive->count];
        struct incoming *buffer = &receive->buffers[receive->count++];
        *buffer = (struct incoming){.offset = SHARED_GET(posted->offset),
                                    .capacity = SHARED_GET(posted->size),
                                    .tag = SHARED_GET(posted->tag),
                                    .receive = receive};
        if (buffer->capacity && !(buffer->view = flow_take_view(flow, SHARED_GET(posted->region),
                                                                buffer->offset, buffer->capacity)))
            return false;
    }
    return true;
}

static void note_regularity(struct receiver *receiver, const struct receive *receive)
{
    struct record_target first = {.tag = receive->buffers[0].tag,
                                  .flags = target_flags(receive->buffers)};
    if (receive->number == receiver->flow.circuit->delivered)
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
    if (!count || count > GROUP_MAX || !take_views(flow, receive, slot, count)) {
        free_receive(receiver, receive);
        return false;
    }
    receiver->receives[at] = receive;
    receiver->taken++;
    note_regularity(receiver, receive);
    bool regular = receive->number < receiver->first_irregular;
    flow_speak(flow, regular && receiver->last_was_inline ? ANNOUNCE_DELAY : 0);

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
    /* Bounded, since a guess may deliver a receive as soon as it is taken. */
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
    receiver->delivered = receiver->announced = receiver->taken = flow->circuit->delivered;
    receiver->told_delivered = receiver->delivered;
    receiver->first_irregular = UINT64_MAX;
    receiver->flushed = SHARED_GET(flow->ring->flushed);
}

static bool take_guess(struct receiver *receiver, uint64_t number, const uint8_t *bytes,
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

static bool take_description(struct receiver *receiver, struct incoming *buffer,
                             const uint8_t *body, size_t size)
{
    struct record_describe description;
    if (size != sizeof description || buffer->described)
        return false;
    memcpy(&description, body, sizeof description);
    bool needs_grants = incoming_is_staged(buffer);
    if (needs_grants != !description.chunks || !description.size ||
        !accept_size(receiver, buffer, description.size))
        return false;
    buffer->chunks = description.chunks;
    receiver->last_was_inline = false;
    if (needs_grants) {
        list_append(&receiver->ungranted, &buffer->in_ungranted);
        flow_speak(&receiver->flow, 0);
    }
    return receiver_check_complete(receiver, buffer);
}

static bool take_record(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size)
{
    struct receiver *receiver = receiver_of(flow);
    if (record->type == RECORD_GUESS)
        return take_guess(receiver, record->number, body, size);

    struct receive *receive = find_receive(receiver, record->number);
    if (!receive || record->index >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[record->index];
    if (record->type == RECORD_INLINE)
        return take_inline(receiver, buffer, body, size);
    return record->type == RECORD_DESCRIBE && take_description(receiver, buffer, body, size);
}

bool receiver_take_landing(struct flow *flow, unsigned rail, uint32_t name)
{
    struct receiver *receiver = receiver_of(flow);
    bool overdue = ++receiver->landed - receiver->told_landed >= LANDINGS_PER_ACK;
    flow_speak(flow, overdue ? DELIVERY_ACK_DELAY : LANDING_ACK_DELAY);
    if (name & IMMEDIATE_PIECE)
        return grants_take_landing(receiver, rail, name - IMMEDIATE_PIECE);

    uint64_t ahead = ((name >> 3) - receiver->delivered) % IMMEDIATE_RECEIVES;
    struct receive *receive = find_receive(receiver, receiver->delivered + ahead);
    if (!receive || name % GROUP_MAX >= receive->count)
        return false;
    struct incoming *buffer = &receive->buffers[name % GROUP_MAX];
    if (incoming_is_staged(buffer))
        return false;
    buffer->landed++;
    buffer->landed_on[rail]++;
    return receiver_check_complete(receiver, buffer);
}

void receiver_complete_target(const struct receiver *receiver, struct record_target *target,
                              const struct view *view)
{
    const struct circuit *circuit = receiver->flow.circuit;
    uint64_t *keys = (void *)(target + 1);
    target->address = view ? target->address + view->mrs[circuit->rails[0].nic]->remote_base : 0;
    for (unsigned rail = 0; rail < circuit->rail_count; rail++)
        keys[rail] = view ? view->mrs[circuit->rails[rail].nic]->key : 0;
}

static void write_target(const struct receiver *receiver, void *out, const struct incoming *buffer)
{
    *(struct record_target *)out = (struct record_target){.address = buffer->offset,
                                                          .size = buffer->capacity,
                                                          .tag = buffer->tag,
                                                          .flags = target_flags(buffer)};
    receiver_complete_target(receiver, out, incoming_is_staged(buffer) ? NULL : buffer->view);
}

static void compose(struct flow *flow, struct packet *packet)
{
    struct receiver *receiver = receiver_of(flow);
    struct lane *lane = flow->circuit->lanes;
    if (receiver->told_delivered != receiver->delivered ||
        receiver->told_landed != receiver->landed) {
        struct record_ack *ack =
            packet_add(packet, lane, RECORD_ACK, receiver->delivered, 0, sizeof *ack);
        if (!ack)
            return;
        receiver->told_delivered = receiver->delivered;
        receiver->told_landed = ack->landed = receiver->landed;
    }
    size_t each = receiver_target_size(receiver);
    for (; receiver->announced < receiver->taken; receiver->announced++) {
        const struct receive *receive = find_receive(receiver, receiver->announced);
        uint8_t *targets = packet_add(packet, lane, RECORD_ANNOUNCE, receive->number,
                                      receive->count, receive->count * each);
        if (!targets)
            return;
        for (unsigned i = 0; i < receive->count; i++)
            write_target(receiver, targets + i * each, &receive->buffers[i]);
    }
    grants_compose(receiver, packet);
}

static bool uses(const struct flow *flow, const struct view *view)
{
    struct receiver *receiver = receiver_of(flow);
    bool used = receiver->flush_view == view;
    for (uint64_t number = receiver->delivered; number < receiver->taken; number++) {
        const struct receive *receive = find_receive(receiver, number);
        for (unsigned i = 0; i < receive->count; i++)
            used |= receive->buffers[i].view == view;
    }
    return used;
}

static void feed(struct flow *flow)
{
    list_remove(&flow->in_starved);
    flow_speak(flow, 0);
}

static void stop(struct flow *flow)
{
    const struct receiver *receiver = receiver_of(flow);
    flow->circuit->needs_fence = receiver->announced > receiver->delivered;
}

static void release(struct flow *flow)
{
    struct receiver *receiver = receiver_of(flow);
    grants_release(receiver);
    view_put(receiver->flush_view);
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
