#include "daemon/engine/msg/match.h"

#include <string.h>

#include "daemon/engine/msg/stage.h"
#include "daemon/engine/msg/tx_sched.h"

struct group *match_group(struct sender *sender, uint64_t receive)
{
    struct group **slot = sender_group(sender, receive);
    if (!*slot) {
        *slot = pool_take(&sender->flow.worker->groups, sizeof **slot);
        memset(*slot, 0, offsetof(struct group, targets));
    }
    return *slot;
}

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

static void match(struct sender *sender, struct outgoing *send, uint64_t receive, unsigned index)
{
    const struct target *target = &(*sender_group(sender, receive))->targets[index];
    if (send->size > target->where.size) {
        flow_fail(&sender->flow, ERROR_MESSAGE_SIZE, "a send of %u bytes met a receive of only %u",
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
            send->chunks = tx_sched_queue_message(sender, send, target);
        }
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

/* The receiver drops these eager sends, for the same reason, so their sends go first in line again.
 */
static void take_back_eager_sends(struct sender *sender)
{
    sender->may_send_eagerly = false;
    for (; sender->eager_count > sender->cts_count; sender->eager_count--) {
        struct group *group = *sender_group(sender, sender->eager_count - 1);
        struct outgoing *send = group->sends[0];
        group->sends[0] = NULL;
        group->eager = false;
        sender->matched--;
        SHARED_SET(send->slot->matched, 0);
        list_remove(&send->in_queue);
        list_prepend(&sender->unmatched, &send->in_queue);
    }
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
        const struct group *group = *sender_group(sender, sender->cts_count);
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
