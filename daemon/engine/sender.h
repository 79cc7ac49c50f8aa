/* The sending flow, in four parts: sender.c takes sends and matches them to receives, transmit.c
 * cuts them into chunks, stage.c fetches those from staged GPU memory, and scheduler.c decides
 * whose chunk goes next. The home worker's. */
#pragma once

#include "daemon/engine/chunk.h"
#include "daemon/engine/flow.h"
#include "daemon/engine/positions.h"

enum {
    /* A message this small goes whole, on a lane that carries no bulk. */
    SMALL_MESSAGE = 16 << 10
};

struct outgoing {
    /* In `unmatched`, then in `undescribed`. */
    struct list in_queue;
    struct send_slot *slot;
    uint64_t sequence, taken_at;
    struct mr_ref *ref;
    uint64_t offset;
    uint32_t size;
    int32_t tag;

    uint64_t receive;
    uint8_t index;
    /* HEADER, INLINE or EAGER. */
    uint8_t record;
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

    /* Receives: acknowledged <= first with a free buffer <= announced without a gap; and the end
     * of those that were guessed at. */
    uint64_t acknowledged, first_open, cts_count, eager_count;
    struct group *groups[RECEIVE_SLOTS];
    bool may_send_eagerly;
    int32_t regular_tag;
    uint32_t inline_limit;

    struct list spans;
    uint32_t max_chunk;
    uint64_t lane_load[LANES_MAX];
    unsigned next_small_lane;
    /* Chunks that have gone out and that have landed, and the bytes between the two. */
    uint64_t chunks_out, chunks_arrived, in_flight;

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

void transmit_start(struct sender *sender);
/* Queues the whole message for a buffer that the receiver announced. Returns its chunk count. */
uint32_t transmit_message(struct sender *sender, struct outgoing *send,
                          const struct target *target);
/* Queues the part of a message that the receiver granted room for. */
void transmit_part(struct sender *sender, struct outgoing *send, const struct target *grant);
bool transmit_is_ready(const struct sender *sender);
uint32_t transmit_next_length(const struct sender *sender);
/* Sends the next chunk, unless it has to wait for a staging buffer. */
void transmit_chunk(struct sender *sender);
/* Gives a chunk whose bytes are ready to its lane. */
void transmit_dispatch(struct sender *sender, struct outgoing *send, struct chunk *chunk);
/* False if the count is impossible. */
bool transmit_arrived(struct sender *sender, uint64_t arrived);
void transmit_release(struct sender *sender);
