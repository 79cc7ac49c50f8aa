/* What the plugins of a group say to each other, in ordinary messages that no daemon looks into.
 * docs/protocol.md says how these make puts, gets and signals. */
#pragma once

#include <assert.h>
#include <stdint.h>

enum {
    ONE_SIDED_VERSION = 1,
    COMMAND_MESSAGE_MAX = 1024,
    COMMAND_INLINE_MAX = 256,
    /* Contexts share these, which only orders more than was asked for. */
    ORDERS = 16,
};

enum link_kind {
    /* Each message is a run of commands. */
    LINK_COMMANDS,
    /* Each message belongs to the next PUT or ANSWER on the link for commands. */
    LINK_DATA,
    /* From a rank to itself, to read and write signal words on its GPU. */
    LINK_WORDS,
    LINK_KINDS,
};

/* A connection's first message. */
struct link_hello {
    uint32_t version, rank, kind;
};

enum command_kind {
    /* I have registered `window`, which has `offset` bytes; `value` is 1 if they are on a GPU. */
    COMMAND_WINDOW = 1,
    /* Its `size` bytes follow it, padded to 8. A bare signal has none. */
    COMMAND_INLINE,
    COMMAND_PUT,
    COMMAND_GET,
    /* To your oldest GET. */
    COMMAND_ANSWER,
    /* A command of yours named memory that is not in my windows, so I take no more of them. */
    COMMAND_REFUSAL,
};

struct command {
    uint16_t kind, order;
    uint32_t size;
    /* Windows are numbered from 1, in the order of their registration. 0 is none. */
    uint32_t window, signal_window;
    uint64_t offset, signal_offset, value;
};

static inline uint32_t command_length(const struct command *command)
{
    return (uint32_t)sizeof *command +
           (command->kind == COMMAND_INLINE ? (command->size + 7) & ~7U : 0);
}

static_assert(sizeof(struct command) == 40, "the layout is part of ONE_SIDED_VERSION");
