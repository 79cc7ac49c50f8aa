/* What the directed tests share: two nodes with the default deadline, and a job on each. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tests/simulation/stream.h"

#define DEADLINE (30 * SECOND)

#define assert_says(text, words)                          \
    do {                                                  \
        if (!strstr(text, words))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, words); \
    } while (0)

/* Runs the world until the condition holds, which it must within a few deadlines. */
#define RUN_UNTIL(condition)                                       \
    for (uint64_t limit = world.now + 4 * DEADLINE; !(condition);) \
    streams_step(limit)

struct pair_of_nodes {
    struct machine *a, *b;
    struct rank *on_a, *on_b;
};

/* Call cluster_begin, and set any habits, first. */
static inline struct pair_of_nodes two_nodes(unsigned cards)
{
    struct pair_of_nodes nodes = {.a = machine_add(cards, 2)};
    nodes.b = machine_add(cards, 2);
    nodes.on_a = rank_add(nodes.a);
    nodes.on_b = rank_add(nodes.b);
    return nodes;
}

static inline struct stream *start_stream(struct rank *from, struct rank *to, unsigned cards,
                                          unsigned count, uint32_t size)
{
    struct stream *stream = stream_add(from, to);
    stream->sender.cards = stream->receiver.cards = cards;
    script_uniform(stream, count, size);
    return stream;
}

static inline void finish_stream(const struct stream *stream)
{
    RUN_UNTIL(stream_is_over(stream));
    assert_true(stream_is_complete(stream));
}

/* Returns how long it took the sender to fail. */
static inline uint64_t await_failure(struct stream *stream)
{
    uint64_t since = world.now;
    stream->may_fail = true;
    RUN_UNTIL(stream_is_over(stream));
    assert_true(stream->sender.failed_at);
    return stream->sender.failed_at - since;
}
