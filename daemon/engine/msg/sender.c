#include "daemon/engine/msg/sender.h"

#include <string.h>

#include "daemon/engine/core/cap.h"
#include "daemon/engine/core/gate.h"
#include "daemon/engine/msg/board.h"
#include "daemon/engine/msg/header.h"
#include "daemon/engine/msg/match.h"
#include "daemon/engine/msg/stage.h"
#include "daemon/engine/msg/transmit.h"
#include "daemon/engine/msg/tx_sched.h"

enum {
    /* Where the NIC moves the bytes, copying more than this costs more than a write. */
    OFFLOADED_INLINE_LIMIT = 512,
    /* And a copy of more than this delays a send by more than it hastens its completion. */
    OFFLOADED_COPY_LIMIT = 8192,
};

static bool oldest_receive_lacks_a_send(struct sender *sender)
{
    if (sender->acknowledged == sender->cts_count)
        return false;
    const struct group *group = *sender_group(sender, sender->acknowledged);
    for (unsigned i = 0; i < group->count; i++)
        if (!group->sends[i])
            return true;
    return false;
}

/* An eager send may have no receive yet, and one of a group waits for the rest of it. */
static enum waiting what_is_awaited(const struct sender *sender, bool awaits_job)
{
    if (!sender->unfinished)
        return WAITING_FOR_NOTHING;
    if (!sender->matched || sender->acknowledged == sender->cts_count)
        return WAITING_FOR_RECEIVER;
    return awaits_job ? WAITING_FOR_SENDER : WAITING_FOR_WIRE;
}

static void note_waiting(struct sender *sender)
{
    bool awaits_job = oldest_receive_lacks_a_send(sender);
    atomic_store_explicit(&sender->flow.epoch->awaits_job, awaits_job, memory_order_relaxed);
    sender->flow.awaits_notice = sender->flow.has_board && sender->unfinished;
    flow_wait_for(&sender->flow, what_is_awaited(sender, awaits_job));
}

static void take_send(struct sender *sender, struct send_slot *slot, uint64_t sequence)
{
    struct flow *flow = &sender->flow;
    uint32_t size = SHARED_GET(slot->size), limit = flow->epoch->job_ctx->max_message;
    uint64_t offset = SHARED_GET(slot->offset);
    struct mr_ref *ref = NULL;

    if (size > limit) {
        flow_fail(flow, ERROR_MESSAGE_SIZE,
                  "a send of %u bytes is over limits.message_size, %u bytes", size, limit);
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
    SHARED_SET(flow->epoch->counters->tag, send->tag);
    sender->unfinished++;
    list_append(&sender->unmatched, &send->in_queue);
    match_new_send(sender, send);
}

static bool pay_for(struct flow *flow, const struct send_slot *slot)
{
    struct job_ctx *job_ctx = flow->epoch->job_ctx;
    uint32_t size = SHARED_GET(slot->size);
    if (!gate_pass(flow, caps_allow(job_ctx, true, flow->worker->now)))
        return false;
    /* One that is too long will be refused, and must not cost the others under the cap. */
    caps_charge(job_ctx, true, size <= job_ctx->max_message ? size : 0, flow->worker->now);
    return true;
}

static bool poll_sends(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    struct send_cursor *cursor = &sender->cursor;
    uint64_t before = cursor->sequence;
    while (!flow->stopped) {
        struct send_slot *slot = &flow->ring->sends[cursor->next_slot];
        if (SHARED_ACQUIRE(slot->sequence) != cursor->sequence + 1 ||
            (flow_is_gated(flow) && !pay_for(flow, slot)))
            break;
        uint32_t next = SHARED_GET(slot->next_slot);
        if (next >= SEND_SLOTS || sender->unfinished >= SENDS_MAX) {
            flow_fail(flow, ERROR_CORRUPT_RING, "the job has corrupted its ring");
            break;
        }
        __builtin_prefetch(&flow->ring->sends[next]);
        *cursor = (struct send_cursor){cursor->sequence + 1, next};
        send_cursor_save(flow->ring, *cursor);
        take_send(sender, slot, cursor->sequence);
    }
    if (cursor->sequence == before)
        return false;
    SHARED_SET(flow->epoch->counters->moved_at, flow->worker->now);
    note_waiting(sender);
    return true;
}

static void start(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    const struct fabric_traits *traits = lane_traits(flow->epoch->lanes);
    bool legacy = flow->epoch->legacy;
    sender->inline_limit = lane_has_long_packets(flow->epoch->lanes) ? INLINE_MAX
                           : traits->cpu_bound                       ? V1_INLINE_MAX
                                                                     : OFFLOADED_INLINE_LIMIT;
    sender->writes_whole_messages = traits->tells_lengths && !legacy;
    sender->least_capacity = UINT32_MAX;
    SHARED_SET(flow->ring->copy_limit, legacy              ? 0
                                       : traits->cpu_bound ? COPY_MAX
                                                           : OFFLOADED_COPY_LIMIT);
    sender->acknowledged = sender->first_open = sender->cts_count = flow->epoch->delivered;
    sender->cursor = send_cursor_load(flow->ring);
    transmit_start(sender);
    tx_sched_start(sender);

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
    if (!list_is_empty(&send->ahead))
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
    assert(sender->matched > 0 && sender->matched <= sender->unfinished);
    sender->unfinished--;
    sender->matched--;
    free_send(sender, send);
}

static bool acknowledge(struct sender *sender, uint64_t delivered)
{
    for (; sender->acknowledged < delivered; sender->acknowledged++) {
        struct group **slot = sender_group(sender, sender->acknowledged), *group = *slot;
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
        /* A receive that an eager send has filled may never get a CTS. */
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
    struct group *group = match_group(sender, record->number);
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
    struct outgoing *send = (*sender_group(sender, record->number))->sends[record->index];
    if (!send || !grant.where.size || grant.where.size > send->ungranted ||
        grant.where.size > STAGING_BUFFER_SIZE ||
        grant.where.offset > send->size - grant.where.size)
        return false;
    send->ungranted -= grant.where.size;
    sender->ungranted -= grant.where.size;
    tx_sched_queue_grant(sender, send, &grant);
    return true;
}

static bool take_ack(struct sender *sender, const struct record *record, const uint8_t *body,
                     size_t size)
{
    struct record_ack ack;
    if (size != sizeof ack)
        return false;
    memcpy(&ack, body, sizeof ack);
    return acknowledge(sender, record->number) && tx_sched_take_ack(sender, ack.arrived);
}

static bool take_record(struct flow *flow, const struct record *record, const uint8_t *body,
                        size_t size)
{
    struct sender *sender = sender_of(flow);
    bool valid = record->type == RECORD_CTS     ? take_cts(sender, record, body, size)
                 : record->type == RECORD_ACK   ? take_ack(sender, record, body, size)
                 : record->type == RECORD_GRANT ? take_grant(sender, record, body, size)
                                                : false;
    assert(sender->acknowledged <= sender->first_open && sender->first_open <= sender->cts_count);
    if (valid) {
        match_cts(sender);
        note_waiting(sender);
    }
    /* The receiver is back to its board, so someone must look there. */
    if (sender->dozes && !flow->stopped) {
        sender->dozes = false;
        flow_heat(flow);
    }
    return valid;
}

static bool take_notice(struct sender *sender, const struct notice *notice, bool is_cts)
{
    struct flow *flow = &sender->flow;
    struct record cts = {.index = 1, .number = notice->number - 1};
    bool valid = acknowledge(sender, notice->delivered) &&
                 tx_sched_take_ack(sender, notice->arrived) &&
                 (!is_cts ||
                  (flow->epoch->rail_count <= NOTICE_RAILS &&
                   take_cts(sender, &cts, (const uint8_t *)notice + offsetof(struct notice, target),
                            target_size(sender))));
    if (!valid)
        flow_fail(flow, ERROR_PEER_PROTOCOL, "the peer wrote a notice that makes no sense");
    else
        match_cts(sender);
    return !flow->stopped;
}

static bool read_board(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    struct lane *lane = flow->epoch->lanes;
    uint64_t before = lane->received;
    struct notice notice;
    for (bool more = true; more;) {
        uint64_t next = sender->cts_count + 1;
        unsigned slot = sender->cts_count % RECEIVE_SLOTS;
        if (SHARED_GET(board_slot(flow, slot)->number) != next ||
            !board_read(flow, slot, &notice) || notice.number != next)
            break;
        lane->received++;
        more = take_notice(sender, &notice, true);
    }
    if (!flow->stopped &&
        SHARED_GET(board_slot(flow, BOARD_ACK_SLOT)->number) > sender->ack_notices &&
        board_read(flow, BOARD_ACK_SLOT, &notice)) {
        /* Each says all that those before it did. */
        lane->received += notice.number - sender->ack_notices;
        sender->ack_notices = notice.number;
        take_notice(sender, &notice, false);
    }
    if (lane->received == before)
        return false;
    note_waiting(sender);
    return true;
}

static void doze(struct flow *flow)
{
    struct sender *sender = sender_of(flow);
    if (sender->dozes)
        return;
    sender->dozes = sender->owes_dozing = true;
    flow_schedule_tx(flow, 0);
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
    tx_sched_stop(sender_of(flow));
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
    .read_board = read_board,
    .doze = doze,
    .feed = feed,
    .take_record = take_record,
    .compose = headers_compose,
    .uses = uses,
    .stop = stop,
    .release = release,
};
