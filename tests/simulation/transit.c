/* Packets, writes and flushes, from their post to their end. */
#include <stdlib.h>
#include <string.h>

#include "common/topology/address.h"
#include "daemon/base/alloc.h"
#include "proto/records.h"
#include "tests/simulation/network_objects.h"
#include "tests/simulation/stream.h"

#define LEAST_LATENCY (2 * MICROSECOND)
#define LONGEST_STRAGGLE (4 * MILLISECOND)
#define LONGEST_RETRIES (60 * MILLISECOND)

enum operation_kind {
    OPERATION_PACKET,
    OPERATION_WRITE,
    OPERATION_NOTICE,
    OPERATION_FLUSH,
};

struct operation {
    struct timer timer;
    struct list in_transit, in_unsubmitted;
    enum operation_kind kind;
    struct sim_link *link;
    struct fabric_write write;
    /* Set until FABRIC_DONE. From then on the bytes are in `copy`. */
    struct sim_mr *source;
    uint8_t *copy;
    /* Keys are checked once, at the start. */
    struct sim_mr *target;
    uint32_t landed;
    /* A notice's place among its link's. */
    uint64_t turn;
    bool waits_its_turn;
    /* Why it is about to fail. */
    const char *error;
    bool unreachable, cancelled;
};

static struct list in_transit;

static void give_back_source(struct operation *operation, bool failed)
{
    if (!operation->source)
        return;
    operation->source->operations--;
    operation->source = NULL;
    queue_notify_of(operation->link->endpoint->queue,
                    (struct fabric_event){
                        .kind = FABRIC_DONE, .failed = failed, .context = operation->write.context},
                    NULL);
}

static const uint8_t *bytes_of(const struct operation *operation)
{
    return operation->source ? operation->source->memory + operation->write.offset
                             : operation->copy;
}

/* The bytes have left the sender, as into a socket's buffer or a switch. */
static void detach(struct operation *operation, bool failed)
{
    if (operation->source)
        operation->copy = alloc_copy(bytes_of(operation), operation->write.length);
    give_back_source(operation, failed);
}

static void end_notice(struct sim_link *link)
{
    link->notices_ended++;
    LIST_EACH (struct operation, next, &in_transit, in_transit)
        if (next->link == link && next->waits_its_turn && next->turn <= link->notices_ended)
            timer_set(&next->timer, world.now + 1);
}

static void finish(struct operation *operation, bool failed)
{
    give_back_source(operation, failed);
    timer_cancel(&operation->timer);
    list_remove(&operation->in_transit);
    list_remove(&operation->in_unsubmitted);
    operation->link->operations--;
    if (operation->kind == OPERATION_NOTICE)
        end_notice(operation->link);
    free(operation->copy);
    free(operation);
}

static uint64_t latency(void)
{
    return LEAST_LATENCY + pick(0, one_in(habits.straggle) ? LONGEST_STRAGGLE : habits.jitter);
}

static void fail_later(struct operation *operation, bool unreachable, const char *error)
{
    operation->error = error;
    operation->unreachable = unreachable;
    timer_set(&operation->timer,
              world.now + (unreachable ? pick_scale(MILLISECOND, LONGEST_RETRIES) : latency()));
}

static void meet_closed_door(struct operation *operation)
{
    if (one_in(3))
        finish(operation, false);
    else if (habits.like_tcp)
        fail_later(operation, false, "the connection was closed");
    else
        fail_later(operation, true, "transport retry counter exceeded");
}

static bool meets_outage(struct operation *operation, const struct card *card)
{
    if (world.now >= card->outage_until ||
        (card->outage == OUTAGE_LOSES_WRITES && operation->kind != OPERATION_WRITE))
        return false;
    if (card->outage == OUTAGE_LOSES || card->outage == OUTAGE_LOSES_WRITES)
        finish(operation, false);
    else if (card->outage == OUTAGE_BREAKS ||
             (card->outage == OUTAGE_PORT_DOWN && !habits.like_tcp))
        fail_later(operation, true, card->error ? card->error : "transport retry counter exceeded");
    else if (card->outage_until != NEVER)
        timer_set(&operation->timer, card->outage_until + latency());
    return true;
}

static void deliver_packet(struct operation *operation)
{
    const struct sim_link *link = operation->link, *remote = link->remote;
    if (remote->life != remote->endpoint->life ||
        (!habits.like_tcp && (remote->closed || remote->broken))) {
        meet_closed_door(operation);
    } else if (!habits.like_tcp && !remote->remote) {
        timer_set(&operation->timer, world.now + MILLISECOND);
    } else {
        if (link->route->links || one_in(2))
            queue_notify_of(
                remote->endpoint->queue,
                (struct fabric_event){.kind = FABRIC_PACKET, .length = operation->write.length},
                operation->copy);
        finish(operation, false);
    }
}

/* Either part of it may come first. */
static void land_notice(struct operation *operation)
{
    const struct sim_link *remote = operation->link->remote;
    uint32_t length = operation->write.length, from = 0, to = length;
    if (remote->closed || remote->broken) {
        meet_closed_door(operation);
        return;
    }
    if (!operation->landed++ && one_in(4))
        *(one_in(2) ? &from : &to) = (uint32_t)pick(1, length - 1);
    memcpy(remote->board + operation->write.remote_address + from, operation->copy + from,
           to - from);
    if (to - from < length)
        timer_set(&operation->timer, world.now + latency());
    else
        finish(operation, false);
}

static struct sim_mr *find_target(const struct sim_endpoint *endpoint,
                                  const struct fabric_write *write)
{
    LIST_EACH (struct sim_mr, mr, &endpoint->domain->mrs, in_domain) {
        uint64_t offset = write->remote_address - mr->base.remote_base;
        if (mr->base.key != write->remote_key || (mr->queue && mr->queue != endpoint->queue))
            continue;
        require(offset <= mr->length && write->length <= mr->length - offset,
                "a write does not fit its target's registration");
        return mr;
    }
    violation("a write that no fence has stopped arrives with a key that is not valid");
}

static void land_piece(struct operation *operation)
{
    const struct sim_link *remote = operation->link->remote;
    const struct fabric_write *write = &operation->write;
    if (remote->fenced) {
        meet_closed_door(operation);
        return;
    }
    if (!operation->target)
        operation->target = find_target(remote->endpoint, write);
    const struct sim_mr *target = operation->target;
    require(list_is_linked(&target->in_domain), "a write lands after its region was released");

    uint32_t left = write->length - operation->landed;
    uint32_t size = one_in(2) ? (uint32_t)pick(0, left / CUT_ALIGNMENT) * CUT_ALIGNMENT : left;
    streams_write(target->memory + (write->remote_address - target->base.remote_base) +
                      operation->landed,
                  bytes_of(operation) + operation->landed, size);
    operation->landed += size;
    if (size < left) {
        timer_set(&operation->timer, world.now + latency());
        return;
    }
    trace("link %u: a write of %u bytes lands", remote->number, write->length);
    queue_notify_of(remote->endpoint->queue,
                    (struct fabric_event){.kind = FABRIC_REMOTE_WRITE,
                                          .immediate = write->immediate,
                                          .length = habits.tells_lengths ? write->length : 0},
                    NULL);
    finish(operation, false);
}

static void arrive(struct timer *timer)
{
    struct operation *operation = CONTAINER_OF(timer, struct operation, timer);
    struct sim_link *link = operation->link;
    const struct card *from = link->fabric->card, *to = link->remote->fabric->card;
    if (operation->error) {
        if (!operation->cancelled)
            route_break(link, operation->unreachable, operation->error);
        finish(operation, true);
    } else if (operation->kind == OPERATION_FLUSH) {
        finish(operation, link->broken);
    } else if (operation->kind == OPERATION_NOTICE && operation->turn > link->notices_ended) {
        operation->waits_its_turn = true;
    } else if (meets_outage(operation, from) || meets_outage(operation, to)) {
        return;
    } else if (!habits.routed && !subnet_contains(&from->info.subnet, &to->info.subnet.address)) {
        finish(operation, false);
    } else if (link->remote->fabric->process->dead) {
        meet_closed_door(operation);
    } else if (operation->kind == OPERATION_PACKET) {
        deliver_packet(operation);
    } else if (operation->kind == OPERATION_NOTICE) {
        land_notice(operation);
    } else {
        land_piece(operation);
    }
}

void transit_submit(struct fabric_queue *base)
{
    struct sim_queue *queue = queue_enter(base);
    struct card *card = SIM(fabric, base->fabric)->card;
    while (!list_is_empty(&queue->unsubmitted)) {
        struct operation *operation =
            LIST_POP(&queue->unsubmitted, struct operation, in_unsubmitted);
        uint64_t leaves_at = world.now;
        if (operation->kind == OPERATION_WRITE) {
            leaves_at = card->busy_until =
                (card->busy_until > leaves_at ? card->busy_until : leaves_at) +
                operation->write.length * UINT64_C(8000) / card->info.speed_mbps;
            card->bytes_written += operation->write.length;
            if (habits.like_tcp && !habits.holds_writes && one_in(2))
                detach(operation, false);
        }
        timer_set(&operation->timer, leaves_at + latency());
    }
}

static enum fabric_post post(struct fabric_link *base, enum operation_kind kind,
                             const struct fabric_write *write, const void *packet)
{
    struct sim_link *link = link_enter(base);
    require(link->remote, "a link is used before it is connected");
    if (link->broken)
        return FABRIC_FAILED;
    if (link->operations >= habits.depth || one_in(habits.again))
        return FABRIC_AGAIN;

    struct operation *operation = NEW(struct operation);
    *operation =
        (struct operation){.timer.fire = arrive, .kind = kind, .link = link, .write = *write};
    if (kind == OPERATION_NOTICE)
        operation->turn = link->notices_posted++;
    if (kind == OPERATION_PACKET || kind == OPERATION_NOTICE) {
        operation->copy = alloc_copy(packet, write->length);
    } else {
        struct sim_mr *mr = operation->source = SIM(mr, write->mr);
        require(list_is_linked(&mr->in_domain) && mr->domain == link->endpoint->domain &&
                    (!mr->queue || mr->queue == link->endpoint->queue),
                "an operation names a registration that is not its endpoint's");
        require(write->offset < mr->length && write->length <= mr->length - write->offset,
                "an operation does not fit its local registration");
        mr->operations++;
    }
    link->operations++;
    list_append(&in_transit, &operation->in_transit);
    list_append(&link->endpoint->queue->unsubmitted, &operation->in_unsubmitted);
    return FABRIC_POSTED;
}

static void trace_records(const struct sim_link *link, const uint8_t *packet, uint32_t length)
{
    static const char *const names[] = {"?",     "ping",   "pong",   "cts",   "ack",
                                        "grant", "header", "inline", "eager", "dozing"};
    struct record record;
    for (uint32_t at = 0; at < length; at += record_padded(record.length)) {
        memcpy(&record, packet + at, sizeof record);
        trace("%s link %u: %s %llu.%u for lane %u", running->process->name, link->number,
              names[record.type < COUNT_OF(names) ? record.type : 0],
              (unsigned long long)record.number, record.index, record.lane);
    }
}

enum fabric_post transit_send(struct fabric_link *link, const void *packet, uint32_t length)
{
    bool may_be_long =
        link->endpoint->queue->fabric->traits.long_packets && !SIM(link, link)->options.legacy;
    require(length && length <= (may_be_long ? FABRIC_LONG_PACKET_MAX : FABRIC_PACKET_MAX),
            "a packet has %u bytes", length);
    enum fabric_post result =
        post(link, OPERATION_PACKET, &(struct fabric_write){.length = length}, packet);
    if (world.tracing && result == FABRIC_POSTED)
        trace_records(SIM(link, link), packet, length);
    return result;
}

enum fabric_post transit_write(struct fabric_link *link, const struct fabric_write *write)
{
    require(SIM(link, link)->options.role == FABRIC_WRITER, "a target writes");
    require(write->length && write->length <= habits.max_write,
            "a write has %u bytes, and the fabric takes 1 to %zu", write->length, habits.max_write);
    return post(link, OPERATION_WRITE, write, NULL);
}

enum fabric_post transit_write_board(struct fabric_link *link, uint32_t offset, const void *bytes,
                                     uint32_t length)
{
    require(SIM(link, link)->remote->board && offset + length <= FABRIC_BOARD_SIZE,
            "a notice has no place on a board");
    trace("%s link %u: a notice at %u", running->process->name, SIM(link, link)->number, offset);
    return post(link, OPERATION_NOTICE,
                &(struct fabric_write){.length = length, .remote_address = offset}, bytes);
}

enum fabric_post transit_flush(struct fabric_link *link, struct fabric_mr *mr, uint64_t offset,
                               void *context)
{
    require(SIM(link, link)->options.role == FABRIC_TARGET, "a writer flushes");
    return post(link, OPERATION_FLUSH,
                &(struct fabric_write){.mr = mr, .offset = offset, .context = context}, NULL);
}

void transit_cancel(const void *source)
{
    LIST_EACH (struct operation, operation, &in_transit, in_transit) {
        const struct sim_link *link = operation->link;
        if (source != link && source != link->endpoint && source != link->fabric)
            continue;
        operation->cancelled = true;
        if (!operation->timer.place || one_in(2)) {
            finish(operation, true);
            continue;
        }
        detach(operation, true);
        /* Long enough for a new epoch to have delivered the message. */
        if (one_in(2)) {
            uint64_t at = operation->timer.at + pick_scale(100 * MICROSECOND, LONGEST_RETRIES);
            timer_cancel(&operation->timer);
            timer_set(&operation->timer, at);
        }
    }
}

void network_end(void)
{
    LIST_EACH (struct operation, operation, &in_transit, in_transit)
        finish(operation, true);
}
