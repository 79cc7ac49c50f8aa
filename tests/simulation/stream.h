/* One connection's traffic: a script of messages, the two sides that play it, and the checks on
 * what happens to their memory. */
#pragma once

#include "tests/simulation/rank.h"

enum {
    POISON = 0xdd
};

struct letter {
    /* The send has `excess` more bytes, which must be cut off. */
    uint32_t size, capacity, excess;
    int32_t tag;
    unsigned receive;
    /* Where it is, in either side's memory. */
    size_t offset;
    const uint8_t *content;

    struct request *send;
    bool sent;
};

enum side_state {
    SIDE_UNBORN,
    SIDE_REGISTERING,
    SIDE_CONNECTING,
    SIDE_RUNNING,
    SIDE_CLOSING,
    SIDE_RELEASING,
    SIDE_OVER,
};

enum abort_way {
    ABORT_NOT,
    ABORT_BY_CLOSING,
    /* Which no plugin of ours does with requests unfinished. */
    ABORT_BY_RELEASING,
};

/* Set what is above the gap before the stream starts. */
struct side {
    /* A bit for each card of its device. */
    unsigned cards;
    bool on_gpu;
    /* Unfinished receives, or sends if the script allows a limit. */
    unsigned window;
    /* The longest pause between posts, and one before it closes. */
    uint64_t think, linger;

    struct stream *stream;
    struct rank *rank;
    struct list in_rank;
    bool sends, died;
    enum side_state state;
    enum abort_way abort;
    /* Each is NULL before it is made, and once the daemon has let go of it. */
    struct client_region *region;
    struct registration *registration;
    struct client_listener *listener;
    struct end *end;
    struct request *receives[RECEIVE_SLOTS], *flushes[FLUSH_SLOTS];
    unsigned flushes_posted, flushes_finished;
    /* `shadow` is what the daemon has been given in the memory's place, if anything. */
    uint8_t *memory, *shadow;
    /* Sends in the order of posting, or receives; none before `finished` is unfinished. */
    unsigned posted, finished;
    uint64_t next_post_at, close_at;
    /* Why it failed with work left, and when. */
    char error[sizeof(((struct ring *)NULL)->error)];
    uint64_t failed_at;
};

struct stream {
    struct side sender, receiver;
    uint64_t start_at;
    /* Otherwise an error at either side is a violation. */
    bool may_fail;

    unsigned number;
    /* Its incarnation is 0 until the receiver listens. */
    struct handle handle;
    /* In the order of the receives' buffers. Receive N has those from first[N] to first[N + 1]. */
    struct letter *letters;
    unsigned letter_count, receive_count, *first;
    /* Indices of letters, in the order of sending. */
    unsigned *order;
    size_t bytes;
    bool reuses_buffers;
};

enum {
    STREAMS_MAX = 32
};

extern struct stream *streams[STREAMS_MAX];
extern unsigned stream_count;

void streams_begin(void);
/* It runs between the first cards, once it has one of the scripts below. */
struct stream *stream_add(struct rank *from, struct rank *to);
/* Equal messages, one to a receive, in as few buffers as the windows allow. */
void script_uniform(struct stream *stream, unsigned count, uint32_t size);
/* Tags, groups and sizes of every kind, with some sends ahead of their turn. */
void script_random(struct stream *stream, uint32_t chunk);

void side_run(struct side *side);
void side_abort(struct side *side, enum abort_way mechanism);
void side_die(struct side *side);

bool stream_is_over(const struct stream *stream);
/* Every send and every receive has completed. */
bool stream_is_complete(const struct stream *stream);
bool stream_is_delivered(const struct stream *stream, unsigned receive);
bool streams_are_over(void);
/* Reports a hang if they are not over by `limit`. */
void streams_step(uint64_t limit);

/* Every byte that a daemon, a NIC or a GPU gives to a job or takes from it goes through these. */
void streams_write(void *to, const void *from, size_t size);
void streams_read(void *to, const void *from, size_t size);
/* No completed receive's buffer has changed since. */
void streams_check_poison(void);
