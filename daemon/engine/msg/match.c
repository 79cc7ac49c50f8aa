#include "daemon/engine/msg/match.h"

#include "daemon/engine/msg/stage.h"
#include "daemon/engine/msg/transmit.h"
#include "daemon/engine/msg/tx_sched.h"

static bool fits_inline(const struct sender *sender, const struct outgoing *send)
{
    return !send->size || (send->size <= sender->inline_limit && send->ref->region->host);
}

/* An empty send needs no copy, but only a plugin that knows of truncation knows of releases. */
static bool is_copied(const struct sender *sender, const struct outgoing *send)
{
    return send->ref ? send->ref->region->holds_copies : sender->flow.epoch->truncates;
}

/* An eager send may yet be truncated, and the job could not be told. So it is released only if it
 * would have fitted every receive so far. */
static void release_if_copied(struct sender *sender, struct outgoing *send)
{
    send->released = is_copied(sender, send) && !sender->flow.epoch->legacy &&
                     (send->record != RECORD_EAGER || send->size <= sender->least_capacity);
    if (!send->released)
        return;
    /* First, since the job may now exit at once. */
    atomic_store_explicit(&sender->flow.epoch->awaits_job, false, memory_order_relaxed);
    SHARED_PUBLISH(send->slot->released, 1);
}

static void bind(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index,
                 enum record_type record)
{
    struct group *group = match_group(sender, receive);
    assert(!group->sends[index]);
    group->sends[index] = send;
    send->receive = receive;
    send->index = (uint8_t)index;
    send->record = (uint8_t)record;
    sender->matched++;
    /* Before anything leaves: from this a successor learns whether the send was delivered. */
    SHARED_SET(send->slot->matched, receive + 1);
    release_if_copied(sender, send);
    list_remove(&send->in_queue);
    if (!record)
        return;
    list_append(&sender->unsent_headers, &send->in_queue);
    flow_schedule_tx(&sender->flow, 0);
}

/* False if the send's plugin could not report that, and so the flow has failed. */
static bool truncate_send(struct sender *sender, struct outgoing *send, uint32_t size)
{
    if (!sender->flow.epoch->truncates) {
        flow_fail(&sender->flow, ERROR_MESSAGE_SIZE, "a send of %u bytes met a receive of only %u",
                  send->size, size);
        return false;
    }
    /* An earlier epoch may have counted it. */
    if (!SHARED_GET(send->slot->truncated) &&
        SHARED_GET(sender->flow.ring->purpose) != RING_SIGNALS)
        COUNT_UP(sender->flow.worker->counters.truncated_sends, 1);
    SHARED_SET(send->slot->truncated, send->size - size);
    send->size = size;
    return true;
}

static void match(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index)
{
    const struct target *target = &(*sender_group(sender, receive))->targets[index];
    if (send->size > target->where.size && !truncate_send(sender, send, target->where.size))
        return;
    bool is_staged = target->where.flags & TARGET_STAGED;
    /* With a board, a write costs no more than a packet, and spares the receiver a copy. */
    bool prefers_inline = is_staged || !sender->flow.has_board;
    if (!send->size || (prefers_inline && fits_inline(sender, send) &&
                        target->where.flags & TARGET_TAKES_INLINE)) {
        bind(sender, send, receive, index, RECORD_INLINE);
        return;
    }
    uint32_t chunk = is_staged ? 0 : transmit_chunk_length(sender, send);
    bool is_whole = sender->writes_whole_messages && chunk >= send->size &&
                    !(target->where.flags & TARGET_WANTS_HEADER);
    bind(sender, send, receive, index, is_whole ? 0 : RECORD_HEADER);
    send->unwritten = send->size;
    flow_await_write(&sender->flow);
    if (is_staged) {
        sender->ungranted += send->ungranted = send->size;
        stage_ahead(sender, send);
    } else {
        send->chunks = chunk < send->size ? (send->size - 1) / chunk + 1 : 1;
        tx_sched_queue_message(sender, send, target, chunk);
    }
}

/* Sends small messages ahead of their receives' CTS, which saves a trip. */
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
        (*sender_group(sender, receive))->eager = true;
        sender->eager_count = receive + 1;
    }
}

/* The receiver drops it, so the send goes first in line again. */
static void take_back_eager_send(struct sender *sender, struct group *group)
{
    struct outgoing *send = group->sends[0];
    group->sends[0] = NULL;
    group->eager = false;
    sender->matched--;
    SHARED_SET(send->slot->matched, 0);
    list_remove(&send->in_queue);
    list_prepend(&sender->unmatched, &send->in_queue);
}

static void stop_sending_eagerly(struct sender *sender)
{
    sender->may_send_eagerly = false;
    for (; sender->eager_count > sender->cts_count; sender->eager_count--)
        take_back_eager_send(sender, *sender_group(sender, sender->eager_count - 1));
}

void match_new_send(struct sender *sender, struct outgoing *send)
{
    for (uint64_t receive = sender->first_open; receive < sender->cts_count; receive++) {
        const struct group *group = *sender_group(sender, receive);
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

void match_cts(struct sender *sender)
{
    while (sender->cts_count < sender->acknowledged + RECEIVE_SLOTS && !sender->flow.stopped) {
        struct group *group = *sender_group(sender, sender->cts_count);
        if (!group || !group->has_cts)
            break;
        if (sender->cts_count == sender->flow.epoch->delivered) {
            sender->regular_tag = group->targets[0].where.tag;
            sender->may_send_eagerly = !sender->flow.has_board;
        }
        if (!record_target_is_regular(group->count, &group->targets[0].where, sender->regular_tag))
            stop_sending_eagerly(sender);
        sender->least_capacity = smaller(sender->least_capacity, group->targets[0].where.size);
        if (group->eager && group->sends[0]->size > group->targets[0].where.size)
            take_back_eager_send(sender, group);
        uint64_t receive = sender->cts_count++;
        if (!group->eager)
            match_new_group(sender, receive, group);
    }
    match_eagerly(sender);
}
