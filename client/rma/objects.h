/* What is behind the names in group.h. The group's lock guards all of it. The files that act on
 * these never wait; group.c does that for them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/rma/group.h"
#include "common/list.h"
#include "proto/one_sided.h"

enum {
    MESSAGES_IN = 16,
    MESSAGES_OUT = 8,
    /* Each peer in use has one of these, and so has the group. */
    BLOCK_SIZE = (MESSAGES_IN + MESSAGES_OUT) * COMMAND_MESSAGE_MAX,
    NEWCOMERS_MAX = 16,
    ROUND_WORDS = 16,
    /* With so many waiting in one context, the peer's commands wait too. */
    SIGNALS_MAX = 256,
    /* Without one, the daemon takes a connection's ranks from its processes. */
    NO_TAG = -1,
};

/* Registered host memory. */
struct block {
    uint8_t *bytes;
    struct registration *registration;
};

struct window {
    /* Its size is 0 once it has gone, or if it could not be registered. */
    uint8_t *address;
    uint64_t size;
    struct registration *registration;
    bool on_gpu, never_reset;
    /* Unfinished operations that have it as their local side. */
    unsigned users;
    /* With never_reset on a GPU: 1 + each word's value, or 0 until that has been read. */
    uint64_t *known;
};

struct operation {
    struct list in_queue, in_gets, in_group;
    struct peer *peer;
    struct command command;
    uint32_t local_window;
    uint64_t local_offset;
    /* The number of the message with its command, or else the send of its data. */
    uint64_t message;
    struct request *data;
    enum {
        OPERATION_FREE,
        OPERATION_RUNNING,
        OPERATION_DONE,
        OPERATION_FAILED,
    } state;
};

/* The sending end of a connection, from its first use. */
struct link {
    struct handle attempt;
    struct end *end;
    struct request *hello;
    bool is_dialling, is_ready;
};

/* What a rank sends to one peer. */
struct outgoing {
    struct link commands, data;
    /* Operations that have not begun, ours and the peer's gets; those that have; and gets that
     * have no answer yet. */
    struct list queued, answers, in_messages, in_data, gets;
    struct request *messages[MESSAGES_OUT];
    uint64_t sent, finished;
    /* Bytes in the message that is being filled. */
    uint32_t length;
    /* How many of our windows the peer has been told of. */
    uint32_t announced;
    bool owes_refusal;
    struct error *failure;
};

/* The signals of one context from one peer, which are applied in order. */
struct order {
    struct list signals, in_group;
    unsigned count;
    const struct peer *peer;
    /* Arrivals up to the context's last. */
    uint64_t covers;
    /* The word that it has in this round; NULL if none. */
    const struct word *word;
    uint64_t round;
};

struct signal {
    struct list in_order;
    uint64_t covers, offset, value;
    uint32_t window;
};

/* What a rank receives from one peer. */
struct incoming {
    struct end *commands, *data;
    struct request *messages[MESSAGES_IN];
    uint64_t posted, taken;
    /* Of the oldest message, once it has come. */
    uint32_t length, cursor;

    /* Receives of data: those that the GPU can see <= being flushed <= landed <= posted. */
    struct arrival {
        struct request *request;
        uint32_t window;
        uint64_t offset;
        struct operation *get;
    } arrivals[RECEIVE_SLOTS];
    uint64_t visible, flushing, landed, expected;
    struct request *flush;

    struct order orders[ORDERS];
    /* The peer's windows, by their number less 1. */
    struct remote_window {
        uint64_t size;
        bool on_gpu;
    } * windows;
    uint32_t window_count, window_capacity;
    /* No more commands will be taken, and no more data. */
    struct error *failure;
    bool data_failed;
};

struct peer {
    struct list in_group;
    unsigned rank;
    struct block block;
    struct outgoing out;
    struct incoming in;
};

/* A signal word on the GPU, and what a round adds to it. */
struct word {
    uint32_t window;
    uint64_t offset, sum, before;
    struct request *send, *receive;
    enum word_state {
        WORD_UNREAD,
        WORD_READING,
        WORD_READ,
        WORD_WRITING,
        /* A fault has cut its write short, before or after that landed. */
        WORD_IN_DOUBT,
        WORD_CHECKING,
        WORD_WRITTEN,
    } state;
};

struct words {
    struct link link;
    struct end *receiver;
    struct word each[ROUND_WORDS];
    unsigned count;
    uint64_t round;
    /* No more may join the round; and it has written something that is not yet flushed. */
    bool has_begun, owes_flush, has_failed;
    struct request *flush;
};

/* The layout of the group's own block. */
struct group_block {
    struct link_hello said[LINK_KINDS], heard[NEWCOMERS_MAX];
    uint64_t words[ROUND_WORDS];
};

struct group {
    pthread_mutex_t lock;
    struct client *client;
    struct owner owner;
    void (*warn)(const char *text);
    unsigned device, rank, ranks;
    int traffic_class;
    /* In each of its windows' handles, so that another group's is refused. */
    uint32_t mark;

    struct client_listener *listener;
    struct handle *handles;
    /* Accepted connections that have yet to say whose they are. */
    struct newcomer {
        struct end *end;
        struct request *hello;
    } newcomers[NEWCOMERS_MAX];
    unsigned newcomer_count, turns_to_accept;
    /* By rank; NULL until one is in use. */
    struct peer **peers;
    struct list peers_in_use;

    struct block own, spare;
    unsigned spare_blocks;
    bool wants_blocks;

    struct window *windows;
    uint32_t window_count, window_capacity;
    struct list orders_with_signals, spare_signals, operations, spare_operations;
    unsigned unfinished;
    struct words words;

    /* Goes up whenever anything happens. */
    uint64_t moves;
    /* What the last operation to fail reports. */
    struct error last_failure;
    atomic_bool has_failed;
};

static inline struct group_block *group_block(const struct group *group)
{
    return (struct group_block *)(void *)group->own.bytes;
}

static inline struct buffer block_buffer(const struct block *block, void *address, size_t size)
{
    return (struct buffer){address, size, NO_TAG, block->registration};
}

static inline bool is_within(uint64_t offset, uint64_t size, uint64_t limit)
{
    return limit && offset <= limit && size <= limit - offset;
}

/* NULL unless the window is there and has that range. */
static inline struct window *group_window(const struct group *group, uint32_t number,
                                          uint64_t offset, uint64_t size)
{
    struct window *window = number - 1 < group->window_count ? &group->windows[number - 1] : NULL;
    return window && is_within(offset, size, window->size) ? window : NULL;
}

static inline struct buffer window_buffer(const struct window *window, uint64_t offset, size_t size)
{
    return (struct buffer){window->address + offset, size, NO_TAG, window->registration};
}

/* NCCL would hang in silence, so this prints it too. */
static inline void group_fail(struct group *group, const struct error *why)
{
    group->has_failed = true;
    group->warn(why->text);
}
