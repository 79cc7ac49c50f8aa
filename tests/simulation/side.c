/* One end of a stream, as a job would run it: register, connect, post and test, close, release. */
#include <stdio.h>
#include <string.h>

#include "tests/simulation/stream.h"

static struct side *partner_of(struct side *side)
{
    return side->sends ? &side->stream->receiver : &side->stream->sender;
}

static const char *name_of(const struct side *side)
{
    return side->sends ? "sender" : "receiver";
}

static void enter(struct side *side, enum side_state state)
{
    static const char *const names[] = {"unborn",  "registering", "connecting", "running",
                                        "closing", "releasing",   "over"};
    trace("stream %u: the %s, rank%d on node%u, is %s", side->stream->number, name_of(side),
          side->rank->pid, side->rank->machine->index, names[state]);
    side->state = state;
    rank_wake(side->rank);
    rank_wake(partner_of(side)->rank);
}

/* False, having arranged to run then, if that time has not come. */
static bool is_time(struct side *side, uint64_t at)
{
    if (world.now < at)
        timer_set(&side->rank->timer, at);
    return world.now >= at;
}

bool side_is_staged(const struct side *side)
{
    return side->on_gpu && side->rank->machine->gpu_way == FERRY__GPU_WAY__GPU_WAY_STAGED;
}

static void register_memory(struct side *side)
{
    rank_device(side->rank, side->cards);
    side->memory = pages_take(side->stream->bytes);
    side->region = rank_claim_region(side->rank, side->memory, side->stream->bytes, side->on_gpu);
    enter(side, SIDE_REGISTERING);
}

static void open_end(struct side *side)
{
    struct stream *stream = side->stream;
    struct socket_address *listener = &stream->receiver.rank->machine->address;
    side->end = rank_claim_end(side->rank, side->cards, &side->queue);
    Ferry__End *end = &side->end->end;
    end->token = (ProtobufCBinaryData){TOKEN_SIZE, stream->token};
    if (side->sends) {
        end->sends = true;
        /* Traces show its low bits. */
        end->nonce = pick(1, UINT32_MAX) << 16 | stream->number;
        end->peer_ip = (ProtobufCBinaryData){sizeof listener->ip, listener->ip.bytes};
        end->peer_port = listener->port;
        end->peer_incarnation = stream->listener_incarnation;
        end->traffic_class = -1;
    }
    enter(side, SIDE_CONNECTING);
}

static bool may_post(struct side *side, unsigned total)
{
    if (side->posted == total || side->posted - side->finished >= side->window || side->abort ||
        !is_time(side, side->next_post_at))
        return false;
    if (side->think && one_in(3))
        side->next_post_at = world.now + pick_scale(1, side->think);
    return true;
}

static struct extent extent_of(const struct side *side, const struct letter *letter, uint32_t size)
{
    return (struct extent){size ? side->region->id : 0, size, size ? letter->offset : 0,
                           letter->tag};
}

static void post_sends(struct side *side)
{
    struct stream *stream = side->stream;
    while (queue_can_send(&side->queue) && may_post(side, stream->letter_count)) {
        unsigned index = stream->order[side->posted++];
        struct letter *letter = &stream->letters[index];
        struct extent extent = extent_of(side, letter, letter->size);
        trace("stream %u: sends message %u, of %u bytes with tag %d, for receive %u",
              stream->number, index, letter->size, letter->tag, letter->receive);
        memcpy(side->memory + letter->offset, letter->content, letter->size);
        letter->slot = queue_next_send_slot(&side->queue);
        letter->sequence = queue_send(&side->queue, &extent);
    }
}

static void test_sends(struct side *side)
{
    struct stream *stream = side->stream;
    for (unsigned at = side->finished; at < side->posted; at++) {
        struct letter *letter = &stream->letters[stream->order[at]];
        if (!letter->sent && queue_is_sent(&side->queue, letter->slot, letter->sequence)) {
            require(stream_is_delivered(stream, letter->receive),
                    "stream %u: the send of message %u completes before it is delivered",
                    stream->number, stream->order[at]);
            trace("stream %u: message %u is sent", stream->number, stream->order[at]);
            memset(side->memory + letter->offset, POISON, letter->size);
            queue_free_send_slot(&side->queue, letter->slot);
            letter->sent = true;
        }
        side->finished += letter->sent && at == side->finished;
    }
}

static void post_receives(struct side *side)
{
    const struct stream *stream = side->stream;
    while (may_post(side, stream->receive_count)) {
        struct extent extents[GROUP_MAX];
        unsigned first = stream->first[side->posted],
                 count = stream->first[side->posted + 1] - first;
        for (unsigned i = 0; i < count; i++) {
            const struct letter *letter = &stream->letters[first + i];
            extents[i] = extent_of(side, letter, letter->capacity);
            memset(side->memory + letter->offset, POISON, letter->capacity);
        }
        trace("stream %u: posts receive %u", stream->number, side->posted);
        side->posted++;
        queue_receive(&side->queue, extents, count);
    }
}

static void take_letter(struct side *side, const struct letter *letter, unsigned index)
{
    uint32_t size = queue_receive_slot(&side->queue, letter->receive + 1)->buffers[index].received;
    uint8_t *bytes = side->memory + letter->offset;
    require(size == letter->size && memcmp(bytes, letter->content, size) == 0,
            "stream %u: receive %u completes with %u bytes that are not the %u sent",
            side->stream->number, letter->receive, size, letter->size);
    memset(bytes, POISON, size);
    world.tally.messages++;
    world.tally.bytes += size;
}

static void flush(struct side *side, const struct letter *letter)
{
    struct queue *queue = &side->queue;
    if (side->on_gpu && !side_is_staged(side) && letter->size && side->state == SIDE_RUNNING &&
        !side->abort && queue->flushes - queue->ring->flushed < FLUSH_SLOTS) {
        queue_flush(queue, side->region->id, letter->offset);
        world.tally.flushes++;
    }
}

static void test_receives(struct side *side)
{
    const struct stream *stream = side->stream;
    for (; stream_is_delivered(stream, side->finished); side->finished++) {
        unsigned first = stream->first[side->finished];
        trace("stream %u: receive %u completes", stream->number, side->finished);
        for (unsigned i = first; i < stream->first[side->finished + 1]; i++)
            take_letter(side, &stream->letters[i], i - first);
        flush(side, &stream->letters[first]);
    }
    for (unsigned later = side->finished + 1; later < side->posted; later++)
        require(!stream_is_delivered(stream, later), "stream %u: receive %u completes out of order",
                stream->number, later);
}

static void test_requests(struct side *side)
{
    if (side->sends)
        test_sends(side);
    else
        test_receives(side);
}

static bool has_finished(const struct side *side)
{
    return side->finished ==
           (side->sends ? side->stream->letter_count : side->stream->receive_count);
}

static void begin_closing(struct side *side)
{
    if (side->end)
        rank_close(side->rank, side->end);
    enter(side, SIDE_CLOSING);
}

/* A receiver that closes in good order leaves no delivered send to fail. */
static void check_delivered_sends(const struct stream *stream)
{
    for (unsigned i = 0; i < stream->letter_count; i++)
        require(stream->letters[i].sent || !stream_is_delivered(stream, stream->letters[i].receive),
                "stream %u: message %u was delivered, but its send fails: %s", stream->number, i,
                stream->sender.error);
}

static void fail(struct side *side, const char *error)
{
    const struct stream *stream = side->stream;
    require(stream->may_fail, "stream %u: the %s fails: %s", stream->number, name_of(side), error);
    trace("stream %u: the %s fails: %s", stream->number, name_of(side), error);
    snprintf(side->error, sizeof side->error, "%s", error);
    side->failed_at = world.now;
    world.tally.failed_ends++;
    if (side->sends && !side->abort && stream->receiver.abort && !stream->receiver.died)
        check_delivered_sends(stream);
    begin_closing(side);
}

static const char *error_of(const struct side *side)
{
    if (side->region->refusal)
        return side->region->refusal;
    if (side->end && side->end->refusal)
        return side->end->refusal;
    return side->end && SHARED_ACQUIRE(side->queue.ring->failure) ? side->queue.ring->error : NULL;
}

static void await_registration(struct side *side)
{
    if (error_of(side))
        fail(side, error_of(side));
    else if (side->region->accepted && (!side->sends || side->stream->listener_incarnation))
        open_end(side);
    else if (side->abort || (side->sends && partner_of(side)->state >= SIDE_CLOSING))
        begin_closing(side);
}

static void await_connection(struct side *side)
{
    struct stream *stream = side->stream;
    if (!side->sends && side->end->accepted && !stream->listener_incarnation) {
        stream->listener_incarnation = side->rank->incarnation;
        rank_wake(stream->sender.rank);
    }
    /* Nothing tells a listener that a sender gave up before it was heard of. */
    bool in_vain =
        !side->sends && stream->sender.state == SIDE_OVER && !side->queue.ring->peer_nonce;
    if (SHARED_ACQUIRE(side->queue.ring->connected))
        enter(side, SIDE_RUNNING);
    else if (error_of(side))
        fail(side, error_of(side));
    else if (side->abort || in_vain)
        begin_closing(side);
}

static void exchange(struct side *side)
{
    const char *error = error_of(side);
    test_requests(side);
    if (side->abort == ABORT_BY_RELEASING)
        rank_close(side->rank, side->region);
    if (side->abort == ABORT_BY_CLOSING || side->region->gone) {
        begin_closing(side);
    } else if (has_finished(side)) {
        /* Letting go of the NIC flushes too. */
        if (!error && !side->abort && !queue_is_flushed(&side->queue, side->queue.flushes))
            return;
        if (!side->close_at)
            side->close_at = world.now + side->linger;
        if (is_time(side, side->close_at))
            begin_closing(side);
    } else if (error) {
        fail(side, error);
    } else if (side->sends) {
        post_sends(side);
    } else {
        post_receives(side);
    }
}

static void release(struct side *side)
{
    if (side->end) {
        test_requests(side);
        rank_free_ring(side->rank, side->cards, &side->queue);
    }
    if (side->sends && !has_finished(side))
        memset(side->memory, POISON, side->stream->bytes);
    rank_close(side->rank, side->region);
    enter(side, SIDE_RELEASING);
}

static void leave(struct side *side)
{
    list_remove(&side->in_rank);
    enter(side, SIDE_OVER);
}

void side_run(struct side *side)
{
    switch (side->state) {
    case SIDE_UNBORN:
        if (is_time(side, side->stream->start_at))
            register_memory(side);
        break;
    case SIDE_REGISTERING:
        await_registration(side);
        break;
    case SIDE_CONNECTING:
        await_connection(side);
        break;
    case SIDE_RUNNING:
        exchange(side);
        break;
    case SIDE_CLOSING:
        if (!side->end || side->end->gone)
            release(side);
        break;
    case SIDE_RELEASING:
        if (side->region->gone)
            leave(side);
        break;
    case SIDE_OVER:
        break;
    }
}

void side_abort(struct side *side, enum abort_way mechanism)
{
    trace("stream %u: the %s aborts", side->stream->number, name_of(side));
    side->abort = mechanism;
    side->stream->may_fail = true;
    rank_wake(side->rank);
}

void side_die(struct side *side)
{
    side->died = side->stream->may_fail = true;
    leave(side);
}
