/* Cuts a sender's queued spans into chunks, and gives each to a lane. The home worker's. */
#pragma once

#include "daemon/engine/msg/sender.h"

enum {
    /* What one connection may have between its lanes and the receiver. */
    WINDOW_BYTES = 16 << 20,
    WINDOW_CHUNKS = 512,
};

/* A stretch of a message, with a place to go. */
struct span {
    struct list in_sender;
    struct outgoing *send;
    uint32_t offset, end, chunk;
    uint32_t name;
    uint64_t address;
    uint64_t keys[RAILS_MAX];
};

static inline uint32_t smaller(uint64_t a, uint32_t b)
{
    return a < b ? (uint32_t)a : b;
}

static inline bool transmit_is_ready(const struct sender *sender)
{
    return !list_is_empty(&sender->spans) && sender->in_flight < WINDOW_BYTES &&
           sender->chunks_out - sender->chunks_arrived < WINDOW_CHUNKS && !sender->flow.stopped &&
           !list_is_linked(&sender->flow.in_starved);
}

static inline uint32_t transmit_next_length(const struct sender *sender)
{
    const struct span *span = LIST_FIRST(&sender->spans, struct span, in_sender);
    return smaller(span->end - span->offset, span->chunk);
}

void transmit_start(struct sender *sender);
/* Sends the next chunk, and returns its length; or 0 if it has to wait for a staging buffer. */
uint32_t transmit_chunk(struct sender *sender, bool urgent);
void transmit_release(struct sender *sender);

static inline uint32_t transmit_chunk_length(const struct sender *sender,
                                             const struct outgoing *send)
{
    bool staged = outgoing_is_staged(send);
    uint32_t longest = staged ? smaller(STAGING_BUFFER_SIZE, sender->max_chunk) : sender->max_chunk;
    return flow_chunk_length(&sender->flow, send->size, longest, staged);
}
