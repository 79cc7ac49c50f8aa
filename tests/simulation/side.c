/* One end of a stream, as a job would run it: register, connect, post and test, close, release. */
#include <stdio.h>
#include <string.h>

#include "client/lib/cache.h"
#include "client/lib/devices.h"
#include "client/lib/ends.h"
#include "client/lib/listening.h"
#include "client/lib/regions.h"
#include "client/lib/requests.h"
#include "tests/simulation/stream.h"

/* What the library's last call left. */
static struct error error;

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

static struct session *session_of(const struct side *side)
{
    return &side->rank->client->session;
}

static struct memory memory_of(const struct side *side)
{
    return (struct memory){side->memory, side->stream->bytes, side->on_gpu, -1, 0};
}

static void register_memory(struct side *side)
{
    struct rank *rank = side->rank;
    const struct client_device *device =
        device_use(rank->client, rank_device(rank, side->cards), &error);
    side->memory = pages_take(side->stream->bytes);
    struct memory memory = memory_of(side);
    side->region =
        region_open(device, &memory, side->on_gpu ? rank_export(rank, side->memory) : NULL, &error);
    require(side->region, "%s", error.text);
    enter(side, SIDE_REGISTERING);
}

static void open_end(struct side *side)
{
    struct client *client = side->rank->client;
    struct handle handle = side->stream->handle;
    unsigned device = rank_device(side->rank, side->cards);
    if (side->sends)
        side->end = end_connect(client, device, NULL, -1, &handle, &error);
    else if ((side->listener = listening_begin(client, device, NULL, &error)))
        side->end = side->listener->next;
    require(side->end, "%s", error.text);
    if (side->sends)
        trace("stream %u is connection %04x", side->stream->number,
              (unsigned)(side->end->nonce & 0xffff));
    struct memory memory = memory_of(side);
    side->registration = cache_look_up(side->end, &memory);
    cache_add(side->registration, side->region);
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

static struct buffer buffer_of(const struct side *side, const struct letter *letter, uint32_t size)
{
    return (struct buffer){side->memory + letter->offset, size, letter->tag, side->registration};
}

static bool is_done(struct request *request, int *sizes)
{
    bool done;
    return client_test(request, &done, sizes, &error) && done;
}

static void post_sends(struct side *side)
{
    struct stream *stream = side->stream;
    queue_reclaim_send_slots(&side->end->queue);
    while (queue_can_send(&side->end->queue) && may_post(side, stream->letter_count)) {
        unsigned index = stream->order[side->posted++];
        struct letter *letter = &stream->letters[index];
        struct buffer message = buffer_of(side, letter, letter->size + letter->excess);
        trace("stream %u: sends message %u, of %u bytes with tag %d, for receive %u",
              stream->number, index, letter->size, letter->tag, letter->receive);
        memcpy(side->memory + letter->offset, letter->content, letter->size);
        require(client_send(side->end, &message, &letter->send, &error) && letter->send,
                "stream %u: a send is not taken: %s", stream->number, error.text);
    }
}

static void test_sends(struct side *side)
{
    struct stream *stream = side->stream;
    for (unsigned at = side->finished; at < side->posted; at++) {
        struct letter *letter = &stream->letters[stream->order[at]];
        int size;
        bool copied = !letter->sent && letter->send->copied;
        if (!letter->sent && is_done(letter->send, &size)) {
            /* An eager copy is released before its receive is known. */
            require((uint32_t)size == letter->size ||
                        (copied && !habits.has_boards &&
                         (uint32_t)size == letter->size + letter->excess),
                    "stream %u: a send of %u bytes reports %d", stream->number, letter->size, size);
            world.tally.truncations += letter->excess > 0;
            world.tally.released_sends += copied;
            require(copied || stream_is_delivered(stream, letter->receive),
                    "stream %u: the send of message %u completes before it is delivered",
                    stream->number, stream->order[at]);
            trace("stream %u: message %u is sent", stream->number, stream->order[at]);
            memset(side->memory + letter->offset, POISON, letter->size);
            letter->sent = true;
        }
        side->finished += letter->sent && at == side->finished;
    }
}

static void post_receives(struct side *side)
{
    const struct stream *stream = side->stream;
    while (may_post(side, stream->receive_count)) {
        struct buffer buffers[GROUP_MAX];
        unsigned first = stream->first[side->posted],
                 count = stream->first[side->posted + 1] - first;
        for (unsigned i = 0; i < count; i++) {
            const struct letter *letter = &stream->letters[first + i];
            buffers[i] = buffer_of(side, letter, letter->capacity);
            memset(side->memory + letter->offset, POISON, letter->capacity);
        }
        trace("stream %u: posts receive %u", stream->number, side->posted);
        struct request **request = &side->receives[side->posted++ % RECEIVE_SLOTS];
        require(client_receive(side->end, buffers, count, request, &error) && *request,
                "stream %u: a receive is not taken: %s", stream->number, error.text);
    }
}

static void take_letter(struct side *side, const struct letter *letter, uint32_t size)
{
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
    if (side->state != SIDE_RUNNING || side->abort ||
        side->flushes_posted - side->flushes_finished == FLUSH_SLOTS)
        return;
    struct buffer buffer = buffer_of(side, letter, letter->size);
    struct request **request = &side->flushes[side->flushes_posted % FLUSH_SLOTS];
    require(client_flush(side->end, &buffer, 1, request, &error), "%s", error.text);
    side->flushes_posted += *request != NULL;
    world.tally.flushes += *request != NULL;
}

static void test_receives(struct side *side)
{
    const struct stream *stream = side->stream;
    for (; stream_is_delivered(stream, side->finished); side->finished++) {
        unsigned first = stream->first[side->finished];
        int sizes[GROUP_MAX];
        require(is_done(side->receives[side->finished % RECEIVE_SLOTS], sizes),
                "stream %u: a delivered receive does not complete", stream->number);
        trace("stream %u: receive %u completes", stream->number, side->finished);
        for (unsigned i = first; i < stream->first[side->finished + 1]; i++)
            take_letter(side, &stream->letters[i], (uint32_t)sizes[i - first]);
        flush(side, &stream->letters[first]);
    }
    while (side->flushes_finished < side->flushes_posted &&
           is_done(side->flushes[side->flushes_finished % FLUSH_SLOTS], NULL))
        side->flushes_finished++;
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
    if (side->listener) {
        side->listener->next = NULL;
        listening_discard(side->listener);
        side->listener = NULL;
    }
    if (side->end)
        session_close(session_of(side), &side->end->object, side->registration->pending);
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

static void fail(struct side *side, const char *why)
{
    const struct stream *stream = side->stream;
    require(stream->may_fail, "stream %u: the %s fails: %s", stream->number, name_of(side), why);
    require(!strstr(why, "not registered") || stream->sender.abort == ABORT_BY_RELEASING ||
                stream->receiver.abort == ABORT_BY_RELEASING,
            "stream %u: the %s is blamed for a refused replay: %s", stream->number, name_of(side),
            why);
    trace("stream %u: the %s fails: %s", stream->number, name_of(side), why);
    snprintf(side->error, sizeof side->error, "%s", why);
    side->failed_at = world.now;
    world.tally.failed_ends++;
    world.tally.refused_replays += strstr(why, "refuses what the job had") != NULL;
    if (side->sends && !side->abort && stream->receiver.abort && !stream->receiver.died)
        check_delivered_sends(stream);
    begin_closing(side);
}

static void await_registration(struct side *side)
{
    const struct object *region = &side->region->object;
    if (session_has_verdict(session_of(side), region) && !session_check(region, &error))
        fail(side, error.text);
    else if (region->accepted && (!side->sends || side->stream->handle.incarnation))
        open_end(side);
    else if (side->abort || (side->sends && partner_of(side)->state >= SIDE_CLOSING))
        begin_closing(side);
}

static void take_connection(struct side *side)
{
    bool connected;
    require(side->sends ? end_poll(side->end, &connected, &error)
                        : listening_accept(side->listener, &side->end, &error),
            "%s", error.text);
    if (side->listener)
        listening_discard(side->listener);
    side->listener = NULL;
    enter(side, SIDE_RUNNING);
}

static void await_connection(struct side *side)
{
    struct stream *stream = side->stream;
    const struct ring *ring = side->end->queue.ring;
    if (!stream->handle.incarnation && listening_has_verdict(side->listener) &&
        listening_handle(side->listener, &stream->handle, &error))
        rank_wake(stream->sender.rank);
    /* Nothing tells a listener that a sender gave up before it was heard of. */
    bool in_vain = !side->sends && stream->sender.state == SIDE_OVER && !ring->peer_nonce;
    if (SHARED_ACQUIRE(ring->connected))
        take_connection(side);
    else if (!end_check(side->end, &error))
        fail(side, error.text);
    else if (side->abort || in_vain)
        begin_closing(side);
}

static void exchange(struct side *side)
{
    test_requests(side);
    bool has_failed = !end_check(side->end, &error);
    if (side->abort == ABORT_BY_RELEASING)
        session_close(session_of(side), &side->region->object, true);
    if (side->abort == ABORT_BY_CLOSING || side->region->object.gone) {
        begin_closing(side);
    } else if (has_finished(side) &&
               (side->abort || side->flushes_finished == side->flushes_posted)) {
        if (!side->close_at)
            side->close_at = world.now + side->linger;
        if (is_time(side, side->close_at))
            begin_closing(side);
    } else if (has_failed) {
        fail(side, error.text);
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
        requests_untie(side->end, NULL);
        cache_release(side->registration);
        end_discard(side->end);
        side->end = NULL;
    }
    if (side->sends && !has_finished(side))
        memset(side->memory, POISON, side->stream->bytes);
    session_close(session_of(side), &side->region->object, false);
    enter(side, SIDE_RELEASING);
}

static void leave(struct side *side)
{
    list_remove(&side->in_rank);
    enter(side, SIDE_OVER);
}

void side_run(struct side *side)
{
    if (side->state != SIDE_UNBORN && side->state != SIDE_OVER)
        side->shadow = side->region->shadow;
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
        if (!side->end || side->end->object.gone)
            release(side);
        break;
    case SIDE_RELEASING:
        if (side->region->object.gone) {
            region_discard(side->region);
            side->region = NULL;
            leave(side);
        }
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
