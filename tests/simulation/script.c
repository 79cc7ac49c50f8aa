/* What streams send. */

#include "daemon/base/alloc.h"
#include "proto/records.h"
#include "tests/simulation/stream.h"

enum {
    NOISE_BYTES = 4 << 20,
    /* A random script gets no more large messages once it has this much. */
    SCRIPT_BYTES = 256 << 10,
    FURTHEST_AHEAD = 40,
};

/* Each message is a different stretch of the same noise. */
static const uint8_t *pick_content(uint32_t size)
{
    static uint8_t noise[NOISE_BYTES];
    static uint32_t state;
    if (!state) {
        state = 1;
        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
    }
    return noise + pick(0, sizeof noise - size);
}

static void make_room(struct stream *stream, unsigned receives, unsigned most_letters)
{
    stream->receive_count = receives;
    stream->first = world_alloc((receives + 1) * sizeof *stream->first);
    stream->letters = world_alloc(most_letters * sizeof *stream->letters);
    stream->order = world_alloc(most_letters * sizeof *stream->order);
    /* A region is never empty. */
    stream->bytes = 1;
}

static struct letter *add_letter(struct stream *stream, unsigned receive, uint32_t size,
                                 uint32_t capacity)
{
    unsigned index = stream->letter_count++;
    stream->letters[index] = (struct letter){.size = size,
                                             .capacity = capacity,
                                             .receive = receive,
                                             .offset = stream->bytes,
                                             .content = pick_content(size)};
    stream->order[index] = index;
    stream->first[receive + 1] = stream->letter_count;
    return &stream->letters[index];
}

void script_uniform(struct stream *stream, unsigned count, uint32_t size)
{
    unsigned buffers = stream->sender.window = stream->receiver.window;
    make_room(stream, count, count);
    for (unsigned i = 0; i < count; i++)
        add_letter(stream, i, size, size)->offset = (size_t)(i % buffers) * size;
    stream->bytes += (size_t)buffers * size;
    stream->reuses_buffers = true;
}

static uint32_t pick_size(const struct stream *stream, uint32_t chunk, bool only_small)
{
    static const uint32_t edges[] = {CUT_ALIGNMENT, 512, INLINE_MAX, 64 << 10};
    bool staged = stream->sender.on_gpu || stream->receiver.on_gpu;
    /* So that tiny chunks do not make a seed slow. */
    uint32_t most = chunk < 4096 ? 24 * chunk : 96 << 10;
    uint64_t kind = pick(0, only_small || stream->bytes > SCRIPT_BYTES ? 4 : 9);
    if (kind == 0)
        return 0;
    if (kind <= 4)
        return (uint32_t)pick_scale(1, 600);
    if (kind == 5) {
        uint32_t edge = edges[pick(0, COUNT_OF(edges) - 1)];
        return (edge <= most ? edge : chunk) + (uint32_t)pick(0, 2) - 1;
    }
    if (kind == 6 && chunk >= 64 << 10 && one_in(8))
        return (uint32_t)pick(256 << 10, staged ? 2 * STAGING_BUFFER_SIZE + INLINE_MAX : 400 << 10);
    return (uint32_t)pick_scale(256, most);
}

/* It must then wait for its receive while the others pass. Sends with one tag keep their order. */
static void send_early(struct stream *stream, unsigned at)
{
    unsigned *order = stream->order, moved = order[at];
    for (uint64_t steps = pick(1, FURTHEST_AHEAD);
         steps && at && stream->letters[order[at - 1]].tag != stream->letters[moved].tag; steps--) {
        order[at] = order[at - 1];
        order[--at] = moved;
    }
}

void script_random(struct stream *stream, uint32_t chunk)
{
    bool is_long = one_in(24), only_small = is_long || one_in(4);
    unsigned receives = (unsigned)(is_long ? pick(40, 1100) >> pick(0, 3) : pick_scale(2, 48));
    /* Guesses hold until the first receive that is not regular. */
    unsigned regular = one_in(2) ? (unsigned)pick(0, 2 * receives) : 0;
    unsigned widest = is_long || one_in(2) ? (unsigned)pick(1, 2) : GROUP_MAX;
    uint64_t tags = pick(1, GROUP_MAX);
    make_room(stream, receives, receives * widest);
    for (unsigned receive = 0; receive < receives; receive++) {
        for (uint64_t left = receive < regular ? 1 : pick_scale(1, widest); left; left--) {
            uint32_t size = pick_size(stream, chunk, only_small);
            uint32_t capacity = size + (one_in(2) ? (uint32_t)pick_scale(1, 4096) : 0);
            struct letter *letter = add_letter(stream, receive, size, capacity);
            letter->tag = receive < regular ? 0 : (int32_t)pick(0, tags - 1);
            letter->excess = size == capacity && one_in(8) ? (uint32_t)pick_scale(1, 8192) : 0;
            stream->bytes += capacity + letter->excess;
        }
    }
    for (unsigned at = 1; at < stream->letter_count; at++)
        if (one_in(4))
            send_early(stream, at);
}
