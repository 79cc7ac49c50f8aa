#include "daemon/engine/sender.h"

#include <string.h>

#include "daemon/engine/stage.h"
#include "daemon/engine/tx_sched.h"
#include "daemon/memory/guard.h"

enum {
    /* Where the NIC moves the bytes, copying more than this costs more than a write. */
    OFFLOADED_INLINE_LIMIT = 512
};

static struct sender *sender_of(const struct flow *flow)
{
    return CONTAINER_OF(flow, struct sender, flow);
}

static struct group **group_slot(struct sender *sender, uint64_t receive)
{
    return &sender->groups[receive % RECEIVE_SLOTS];
}

static struct group *ensure_group(struct sender *sender, uint64_t receive)
{
    struct group **slot = group_slot(sender, receive);
    if (!*slot) {
        *slot = pool_take(&sender->flow.worker->groups, sizeof **slot);
        memset(*slot, 0, offsetof(struct group, targets));
    }
    return *slot;
}

static void note_waiting(struct sender *sender)
{
    flow_wait_for(&sender->flow, sender->matched      ? WAITING_FOR_WIRE
                                 : sender->unfinished ? WAITING_FOR_RECEIVER
                                                      : WAITING_FOR_NOTHING);
}

static bool fits_inline(const struct sender *sender, const struct outgoing *send)
{
    return !send->size || (send->size <= sender->inline_limit && send->ref->region->host);
}

static void bind(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index,
                 enum record_type record)
{
    ensure_group(sender, receive)->sends[index] = send;
    send->receive = receive;
    send->index = (uint8_t)index;
    send->record = (uint8_t)record;
    sender->matched++;
    /* Before anything leaves: from this a successor learns whether the send was delivered. */
    SHARED_SET(send->slot->matched, receive + 1);
    list_remove(&send->in_queue);
    list_append(&sender->unsent_headers, &send->in_queue);
    flow_schedule_tx(&sender->flow, 0);
}

static void match(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index)
{
    const struct target *target = &(*group_slot(sender, receive))->targets[index];
    if (send->size > target->where.size) {
        flow_fail(&sender->flow, FAILURE_USAGE, "a send of %u bytes met a receive of only %u",
                  send->size, target->where.size);
    } else if (!send->size ||
               (fits_inline(sender, send) && target->where.flags & TARGET_TAKES_INLINE)) {
        bind(sender, send, receive, index, RECORD_INLINE);
    } else {
        bind(sender, send, receive, index, RECORD_HEADER);
        send->unwritten = send->size;
        if (!sender->chunks_arrived && !sender->flow.epoch->counters->first_write_awaited_since)
            SHARED_SET(sender->flow.epoch->counters->first_write_awaited_since,
                       sender->flow.worker->now);
        if (target->where.flags & TARGET_STAGED) {
            send->ungranted = send->size;
            stage_ahead(sender, send);
        } else {
            send->chunks = transmit_message(sender, send, target);
        }
    }
}

/* Sends small messages ahead of their receives' CTSs, which saves a trip. */
static void match_eagerly(struct sender *sender)
{
    while (sender->may_send_eagerly && !list_is_empty(&sender->unmatched) &&
           !sender->flow.stopped) {
        struct outgoing *send = LIST_FIRST(&sender->unmatched, struct outgoing, in_queue);
        uint64_t receive =
            sender->eager_count > sender->cts_count ? sender->eager_count : sender->cts_count;
        if (receive >= sender->acknowledged + RECEIVE_SLOTS || send->tag != sender->regular_tag ||
            !fits_inline(sender, send))
            return;
        bind(sender, send, receive, 0, RECORD_EAGER);
        (*group_slot(sender, receive))->eager = true;
        sender->eager_count = receive + 1;
    }
}

/* The receiver drops these eager sends, for the same reason, so their sends go first in line again.
 */
static void take_back_eager_sends(struct sender *sender)
{
    sender->may_send_eagerly = false;
    for (; sender->eager_count > sender->cts_count; sender->eager_count--) {
        struct group *group = *group_slot(sender, sender->eager_count - 1);
        struct outgoing *send = group->sends[0];
        group->sends[0] = NULL;
        group->eager = false;
        sender->matched--;
        SHARED_SET(send->slot->matched, 0);
        list_remove(&send->in_queue);
        list_prepend(&sender->unmatched, &send->in_queue);
    }
}

/* The Nth send with a tag goes to the Nth buffer with that tag, whichever of them comes first. */
static void match_new_send(struct sender *sender, struct outgoing *send)
{
    for (uint64_t receive = sender->first_open; receive < sender->cts_count; receive++) {
        const struct group *group = *group_slot(sender, receive);
        bool full = true;
        for (unsigned i = 0; i < group->count; i++) {
            if (!group->sends[i] && group->targets[i].where.tag == send->tag) {
                match(sender, send, receive, i);
                return;
            }
            full &= group->sends[i] != NULL;
        }
        sender->first_open += full && receive == sender->first_open;
    }
    match_eagerly(sender);
}

static void match_new_group(struct sender *sender, uint64_t receive, const struct group *group)
{
    for (unsigned i = 0; i < group->count && !sender->flow.stopped; i++) {
        LIST_EACH (struct outgoing, send, &sender->unmatched, in_queue) {
            if (send->tag == group->targets[i].where.tag) {
                match(sender, send, receive, i);
                break;
            }
        }
    }
}

static void match_cts(struct sender *sender)
{
    while (sender->cts_count < sender->acknowledged + RECEIVE_SLOTS && !sender->flow.stopped) {
        const struct group *group = *group_slot(sender, sender->cts_count);
        if (!group || !group->has_cts)
            break;
        if (sender->cts_count == sender->flow.epoch->delivered) {
            sender->regular_tag = group->targets[0].where.tag;
            sender->may_send_eagerly = true;
        }
        if (!record_target_is_regular(group->count, &group->targets[0].where, sender->regular_tag))
            take_back_eager_sends(sender);
        uint64_t receive = sender->cts_count++;
        if (!group->eager)
            match_new_group(sender, receive, group);
    }
    match_eagerly(sender);
}

static void take_send(struct sender *sender, struct send_slot *slot, uint64_t sequence)
{
    struct flow *flow = &sender->flow;
    uint32_t size = SHARED_GET(slot->size), limit = flow->epoch->job_ctx->max_message;
    uint64_t offset = SHARED_GET(slot->offset);
    struct mr_ref *ref = NULL;

    if (size > limit) {
        flow_fail(flow, FAILURE_USAGE, "a send of %u bytes is over limits.message_size, %u bytes",
                  size, limit);
        return;
    }
    if (size && !(ref = flow_take_ref(flow, SHARED_GET(slot->region), offset, size)))
        return;
    struct outgoing *send = pool_take(&flow->worker->sends, sizeof *send);
    *send = (struct outgoing){.slot = slot,
                              .sequence = sequence,
                              .taken_at = flow->worker->now,
                              .ref = ref,
                              .offset = offset,
                              .size = size,
                              .tag = SHARED_GET(slot->tag)};
    sender->unfinished++;
    list_append(&sender->unmatched, &send->in_queue);
    match_new_send(sender, send);
}

static bool poll_sends(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    struct send_cursor *cursor = &sender->cursor;
    uint64_t before = cursor->sequence;
    while (!flow->stopped) {
        struct send_slot *slot = &flow->ring->sends[cursor->next_slot];
        if (SHARED_ACQUIRE(slot->sequence) != cursor->sequence + 1)
            break;
        uint32_t next = SHARED_GET(slot->next_slot);
        if (next >= SEND_SLOTS || sender->unfinished >= SENDS_MAX) {
            flow_fail(flow, FAILURE_USAGE, "the job has corrupted its ring");
            break;
        }
        __builtin_prefetch(&flow->ring->sends[next]);
        *cursor = (struct send_cursor){cursor->sequence + 1, next};
        send_cursor_save(flow->ring, *cursor);
        take_send(sender, slot, cursor->sequence);
    }
    if (cursor->sequence == before)
        return false;
    note_waiting(sender);
    return true;
}

static void start(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    const struct fabric *fabric = flow->worker->engine->options.fabrics[flow->epoch->shared_nic];
    sender->inline_limit = fabric->traits.cpu_bound ? INLINE_MAX : OFFLOADED_INLINE_LIMIT;
    sender->acknowledged = sender->first_open = sender->cts_count = flow->epoch->delivered;
    sender->cursor = send_cursor_load(flow->ring);
    transmit_start(sender);

    uint16_t slots[SEND_SLOTS];
    unsigned count = ring_unfinished_sends(flow->ring, slots);
    for (unsigned i = 0; i < count && !flow->stopped; i++) {
        struct send_slot *slot = &flow->ring->sends[slots[i]];
        take_send(sender, slot, SHARED_GET(slot->sequence));
    }
    note_waiting(sender);
}

static void free_send(struct sender *sender, struct outgoing *send)
{
    stage_discard(sender, send);
    mr_ref_put(send->ref);
    pool_give(&sender->flow.worker->sends, send);
}

static void finish(struct sender *sender, struct outgoing *send)
{
    struct worker *worker = sender->flow.worker;
    uint64_t latency = worker->now - send->taken_at;
    unsigned bucket = 63 - (unsigned)__builtin_clzll(latency >> (LATENCY_SHIFT - 1) | 1);
    COUNT_UP(worker->counters.latency[bucket < LATENCY_BUCKETS ? bucket : LATENCY_BUCKETS - 1], 1);
    COUNT_UP(worker->counters.latency_sum, latency);
    flow_count_message(&sender->flow, send->size);
    SHARED_PUBLISH(send->slot->done, send->sequence);
    sender->unfinished--;
    sender->matched--;
    free_send(sender, send);
}

static bool acknowledge(struct sender *sender, uint64_t delivered)
{
    for (; sender->acknowledged < delivered; sender->acknowledged++) {
        struct group **slot = group_slot(sender, sender->acknowledged), *group = *slot;
        if (!group || !(group->eager || sender->acknowledged < sender->cts_count))
            return false;
        unsigned count = group->eager ? 1 : group->count;
        for (unsigned i = 0; i < count; i++) {
            const struct outgoing *send = group->sends[i];
            if (!send || send->unwritten || list_is_linked(&send->in_queue) ||
                !list_is_empty(&send->ahead))
                return false;
        }
        for (unsigned i = 0; i < count; i++)
            finish(sender, group->sends[i]);
        pool_give(&sender->flow.worker->groups, group);
        *slot = NULL;
        /* A receive that an eager send has filled may never be announced. */
        if (sender->cts_count == sender->acknowledged)
            sender->cts_count++;
        if (sender->first_open == sender->acknowledged)
            sender->first_open++;
    }
    return true;
}

static size_t target_size(const struct sender *sender)
{
    return sizeof(struct record_target) + sender->flow.epoch->rail_count * sizeof(uint64_t);
}

static bool take_cts(struct sender *sender, const struct record *record, const uint8_t *body,
                     size_t size)
{
    size_t each = target_size(sender);
    if (!record->index || record->index > GROUP_MAX || size != record->index * each)
        return false;
    if (record->number < sender->acknowledged)
        return true;
    /* Its slot was free, so that slot's last receive has been delivered. */
    if (record->number >= RECEIVE_SLOTS && !acknowledge(sender, record->number - RECEIVE_SLOTS + 1))
        return false;
    struct group *group = ensure_group(sender, record->number);
    if (group->has_cts)
        return false;
    group->has_cts = true;
    group->count = record->index;
    for (unsigned i = 0; i < group->count; i++)
        memcpy(&group->targets[i], body + i * each, each);
    return true;
}

static bool take_grant(struct sender *sender, const struct record *record, const uint8_t *body,
                       size_t size)
{
    struct target grant;
    if (size != target_size(sender) || record->index >= GROUP_MAX ||
        record->number < sender->acknowledged || record->number >= sender->cts_count)
        return false;
    memcpy(&grant, body, size);
    struct outgoing *send = (*group_slot(sender, record->number))->sends[record->index];
    if (!send || !grant.where.size || grant.where.size > send->ungranted ||
        grant.where.size > STAGING_BUFFER_SIZE ||
        grant.where.offset > send->size - grant.where.size)
        return false;
    send->ungranted -= grant.where.size;
    transmit_part(sender, send, &grant);
    return true;
}

static bool take_ack(struct sender *sender, const struct record *record, const uint8_t *body,
                     size_t size)
{
    struct record_ack ack;
    if (size != sizeof ack)
        return false;
    memcpy(&ack, body, sizeof ack);
    return acknowledge(sender, record->number) && transmit_arrived(sender, ack.arrived);
}

static bool take_record(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size)
{
    struct sender *sender = sender_of(flow);
    bool valid = record->type == RECORD_CTS     ? take_cts(sender, record, body, size)
                 : record->type == RECORD_ACK   ? take_ack(sender, record, body, size)
                 : record->type == RECORD_GRANT ? take_grant(sender, record, body, size)
                                                : false;
    if (valid) {
        match_cts(sender);
        note_waiting(sender);
    }
    return valid;
}

/* False if the message's pages are gone. */
static bool fill_record(struct flow *flow, const struct outgoing *send, void *body)
{
    if (send->record == RECORD_HEADER) {
        *(struct record_header *)body = (struct record_header){send->size, send->chunks};
        return true;
    }
    COUNT_UP(flow->worker->counters.bytes_sent[flow->epoch->rails[0].nic], send->size);
    COUNT_UP(flow->worker->bytes_posted, send->size);
    return !send->size || guarded_read(body, send->ref->region->host + send->offset, send->size);
}

static void compose(struct flow *flow, struct packet *packet)
{
    LIST_EACH (struct outgoing, send, &sender_of(flow)->unsent_headers, in_queue) {
        uint32_t length_before = packet->length;
        size_t size = send->record == RECORD_HEADER ? sizeof(struct record_header) : send->size;
        void *body =
            packet_add(packet, flow->epoch->lanes, send->record, send->receive, send->index, size);
        if (!body)
            return;
        if (!fill_record(flow, send, body)) {
            packet->length = length_before;
            flow_fail(flow, FAILURE_USAGE, "the memory behind a send is gone");
            return;
        }
        list_remove(&send->in_queue);
    }
}

static bool uses(const struct flow *flow, const struct mr_ref *ref)
{
    const struct sender *sender = sender_of(flow);
    LIST_EACH (struct outgoing, send, &sender->unmatched, in_queue)
        if (send->ref == ref)
            return true;
    for (unsigned slot = 0; slot < RECEIVE_SLOTS; slot++)
        for (unsigned i = 0; sender->groups[slot] && i < GROUP_MAX; i++)
            if (sender->groups[slot]->sends[i] && sender->groups[slot]->sends[i]->ref == ref)
                return true;
    return false;
}

static void feed(struct flow *flow)
{
    list_remove(&flow->in_starved);
    tx_sched_send(sender_of(flow));
}

static void stop(struct flow *flow)
{
    transmit_stop(sender_of(flow));
}

static void release(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    transmit_release(sender);
    while (!list_is_empty(&sender->unmatched))
        free_send(sender, LIST_POP(&sender->unmatched, struct outgoing, in_queue));
    for (unsigned slot = 0; slot < RECEIVE_SLOTS; slot++) {
        struct group *group = sender->groups[slot];
        for (unsigned i = 0; group && i < GROUP_MAX; i++)
            if (group->sends[i])
                free_send(sender, group->sends[i]);
        if (group)
            pool_give(&flow->worker->groups, group);
    }
}

const struct flow_ops sender_ops = {
    .size = sizeof(struct sender),
    .start = start,
    .poll = poll_sends,
    .feed = feed,
    .take_record = take_record,
    .compose = compose,
    .uses = uses,
    .stop = stop,
    .release = release,
};
