/* The streams as a whole, and the watch on their memory. */
#include "tests/simulation/stream.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/ends.h"

enum {
    STEPS_MAX = 5000000
};

struct stream *streams[STREAMS_MAX];
unsigned stream_count;

void streams_begin(void)
{
    stream_count = 0;
}

static void add_side(struct stream *stream, struct side *side, struct rank *rank, unsigned window)
{
    *side = (struct side){.cards = 1,
                          .window = window,
                          .stream = stream,
                          .rank = rank,
                          .sends = side == &stream->sender};
    list_append(&rank->sides, &side->in_rank);
    rank_wake(rank);
}

struct stream *stream_add(struct rank *from, struct rank *to)
{
    require(stream_count < STREAMS_MAX, "the simulation is out of streams");
    struct stream *stream = streams[stream_count] = WORLD_NEW(struct stream);
    stream->number = stream_count++;
    add_side(stream, &stream->sender, from, UINT32_MAX);
    add_side(stream, &stream->receiver, to, RECEIVE_SLOTS);
    return stream;
}

bool stream_is_over(const struct stream *stream)
{
    return stream->sender.state == SIDE_OVER && stream->receiver.state == SIDE_OVER;
}

bool stream_is_complete(const struct stream *stream)
{
    return stream->sender.finished == stream->letter_count &&
           stream->receiver.finished == stream->receive_count;
}

bool stream_is_delivered(const struct stream *stream, unsigned receive)
{
    const struct side *side = &stream->receiver;
    return receive < side->finished || (receive < side->posted && side->end &&
                                        queue_is_received(&side->end->queue, receive + 1));
}

bool streams_are_over(void)
{
    for (unsigned i = 0; i < stream_count; i++)
        if (!stream_is_over(streams[i]))
            return false;
    return true;
}

void streams_step(uint64_t limit)
{
    if (world.steps < STEPS_MAX && world_step(limit))
        return;
    for (unsigned i = 0; i < stream_count; i++) {
        const struct stream *stream = streams[i];
        const struct side *from = &stream->sender, *to = &stream->receiver;
        require(
            stream_is_over(stream),
            "stream %u hangs: the sender is in state %d with %u of %u sends posted and %u done; "
            "the receiver in state %d with %u of %u receives posted and %u done",
            i, from->state, from->posted, stream->letter_count, from->finished, to->state,
            to->posted, stream->receive_count, to->finished);
    }
    violation("what is awaited does not happen");
}

static bool is_within(const uint8_t *at, const uint8_t *start, size_t size)
{
    return start && (uintptr_t)at - (uintptr_t)start < size;
}

/* The library would now tell its caller that nothing touches the side's buffers. */
static bool has_let_go(const struct side *side)
{
    const struct end *end = side->end;
    return !side->region || side->region->object.gone || !end || end_is_stopped(end) ||
           (end->object.closing && !list_is_linked(&end->object.in_unsafe));
}

/* The start of the side's memory or of its shadow, if `at` is in either. */
static const uint8_t *base_of(const struct side *side, const void *at)
{
    if (is_within(at, side->memory, side->stream->bytes))
        return side->memory;
    return is_within(at, side->shadow, side->stream->bytes) ? side->shadow : NULL;
}

static void check_write(const struct stream *stream, const uint8_t *to, const uint8_t *from,
                        size_t size)
{
    const struct side *side = &stream->receiver;
    require(!has_let_go(side), "stream %u: a buffer is written after the daemon let go of it",
            stream->number);
    for (unsigned i = stream->first[side->finished]; i < stream->first[side->posted]; i++) {
        const struct letter *letter = &stream->letters[i];
        const uint8_t *start = base_of(side, to) + letter->offset;
        if (!is_within(to, start, letter->size) || stream_is_delivered(stream, letter->receive))
            continue;
        size_t offset = (size_t)(to - start), end = offset + size;
        require(end <= letter->size && memcmp(from, letter->content + offset, size) == 0,
                "stream %u: the wrong bytes are written to message %u", stream->number, i);
        require(offset % CUT_ALIGNMENT == 0 && (end == letter->size || end % CUT_ALIGNMENT == 0),
                "stream %u: message %u is cut at %zu and %zu", stream->number, i, offset, end);
        return;
    }
    violation("stream %u: a buffer is written after its receive completed, or out of its bounds",
              stream->number);
}

void streams_write(void *to, const void *from, size_t size)
{
    for (unsigned i = 0; size && i < stream_count; i++) {
        const struct stream *stream = streams[i];
        require(!base_of(&stream->sender, to), "a send is written to");
        if (base_of(&stream->receiver, to))
            check_write(stream, to, from, size);
    }
    memcpy(to, from, size);
}

void streams_read(void *to, const void *from, size_t size)
{
    for (unsigned i = 0; i < stream_count; i++)
        require(!base_of(&streams[i]->sender, from) || !has_let_go(&streams[i]->sender),
                "stream %u: a buffer is read after the daemon let go of it", i);
    memcpy(to, from, size);
}

void streams_check_poison(void)
{
    for (unsigned i = 0; i < stream_count; i++) {
        const struct stream *stream = streams[i];
        unsigned count = stream->reuses_buffers ? 0 : stream->first[stream->receiver.finished];
        for (const struct letter *letter = stream->letters; count--; letter++) {
            const uint8_t *bytes = stream->receiver.memory + letter->offset;
            require(!letter->capacity ||
                        (*bytes == POISON && memcmp(bytes, bytes + 1, letter->capacity - 1) == 0),
                    "stream %u: a buffer was written after its receive completed", i);
        }
    }
}
