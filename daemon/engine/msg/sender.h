/* The sending flow. A message passes through its parts in this order: sender.c takes it from the
 * ring, match.c finds its receive, tx_sched.c queues it, and transmit.c cuts it into chunks, which
 * stage.c fetches from staged GPU memory. header.c describes it to the receiver, and sender.c
 * finishes it when that acknowledges. The home worker's. */
#pragma once

#include "daemon/engine/core/chunk.h"
#include "daemon/engine/core/flow.h"
#include "daemon/engine/msg/positions.h"

enum {
    /* A message this small goes whole, on a lane that carries no bulk. */
    SMALL_MESSAGE = 16 << 10
};

struct outgoing {
    /* In `unmatched`, then in `unsent_headers`. */
    struct list in_queue;
    struct send_slot *slot;
    uint64_t sequence, taken_at;
    struct mr_ref *ref;
    uint64_t offset;
    uint32_t size;
    int32_t tag;

    uint64_t receive;
    uint8_t index;
    /* HEADER, INLINE or EAGER; 0 if one write says it all. */
    uint8_t record;
    /* The job has been told that it is complete. */
    bool released;
    uint32_t chunks;
    /* Bytes that the receiver has yet to grant room for, and bytes not yet given to a lane. */
    uint32_t ungranted, unwritten;
    /* Its parts that are copied from the GPU before their grants (stage.h). */
    struct list ahead;
};

struct target {
    struct record_target where;
    uint64_t keys[RAILS_MAX];
};

/* A receive, as the sender knows it. */
struct group {
    bool has_cts, eager;
    unsigned count;
    struct outgoing *sends[GROUP_MAX];
    struct target targets[GROUP_MAX];
};

struct sender {
    struct flow flow;
    struct send_cursor cursor;
    unsigned unfinished, matched;
    struct list unmatched, unsent_headers;

    /* Receives: acknowledged <= first with a free buffer <= first without a CTS; and the end of
     * those that eager sends were meant for. */
    uint64_t acknowledged, first_open, cts_count, eager_count;
    struct group *groups[RECEIVE_SLOTS];
    bool may_send_eagerly;
    int32_t regular_tag;
    /* The smallest buffer that a regular receive has had. */
    uint32_t least_capacity;
    uint32_t inline_limit;
    bool writes_whole_messages;

    /* Notices taken from the board's slot for acknowledgements. */
    uint64_t ack_notices;
    /* A DOZING is to be sent; one has been, and no packet has come since. */
    bool owes_dozing, dozes;

    struct list spans;
    uint32_t max_chunk;
    uint64_t lane_load[LANES_MAX];
    unsigned next_small_lane;
    /* Chunks that have gone out and that have landed, and the bytes between the two. */
    uint64_t chunks_out, chunks_arrived, in_flight;
    /* The sum of its sends'. */
    uint64_t ungranted;

    unsigned parts_ahead;
    bool peer_cuts_otherwise;

    struct tx_sched *sched;
    struct sched_entity *entity;
    struct list in_backlog;
};

static inline bool outgoing_is_staged(const struct outgoing *send)
{
    return send->ref->region->mechanism == MECHANISM_GPU_STAGED;
}

static inline struct sender *sender_of(const struct flow *flow)
{
    return CONTAINER_OF(flow, struct sender, flow);
}

static inline struct group **sender_group(struct sender *sender, uint64_t receive)
{
    return &sender->groups[receive % RECEIVE_SLOTS];
}

/* Gives a chunk whose bytes are ready to its lane. */
static inline void outgoing_dispatch(struct sender *sender, struct outgoing *send,
                                     struct chunk *chunk)
{
    struct worker *worker = sender->flow.worker;
    assert(chunk->write.length <= send->unwritten);
    send->unwritten -= chunk->write.length;
    COUNT_UP(worker->counters.bytes_sent[lane_nic(chunk->lane)], chunk->write.length);
    chunk_dispatch(worker, chunk);
}

extern const struct flow_ops sender_ops;
