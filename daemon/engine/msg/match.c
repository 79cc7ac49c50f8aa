#include "daemon/engine/msg/match.h"

#include "daemon/engine/msg/stage.h"
#include "daemon/engine/msg/tx_sched.h"

static bool fits_inline(const struct sender *sender, const struct outgoing *send)
{
    return !send->size || (send->size <= sender->inline_limit && send->ref->region->host);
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
    list_remove(&send->in_queue);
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
    COUNT_UP(sender->flow.worker->counters.truncated_sends, !SHARED_GET(send->slot->truncated));
    SHARED_SET(send->slot->truncated, send->size - size);
    send->size = size;
    return true;
}

static void match(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index)
{
    const struct target *target = &(*sender_group(sender, receive))->targets[index];
    if (send->size > target->where.size && !truncate_send(sender, send, target->where.size))
        return;
    if (!send->size || (fits_inline(sender, send) && target->where.flags & TARGET_TAKES_INLINE)) {
        bind(sender, send, receive, index, RECORD_INLINE);
        return;
    }
    bind(sender, send, receive, index, RECORD_HEADER);
    send->unwritten = send->size;
    flow_await_write(&sender->flow);
    if (target->where.flags & TARGET_STAGED) {
        sender->ungranted += send->ungranted = send->size;
        stage_ahead(sender, send);
    } else {
        send->chunks = tx_sched_queue_message(sender, send, target);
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
            sender->may_send_eagerly = true;
        }
        if (!record_target_is_regular(group->count, &group->targets[0].where, sender->regular_tag))
            stop_sending_eagerly(sender);
        if (group->eager && group->sends[0]->size > group->targets[0].where.size)
            take_back_eager_send(sender, group);
        uint64_t receive = sender->cts_count++;
        if (!group->eager)
            match_new_group(sender, receive, group);
    }
    match_eagerly(sender);
}
