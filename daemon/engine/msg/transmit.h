/* Cuts a sender's queued spans into chunks, and gives each to a lane. The home worker's. */
#pragma once

#include "daemon/engine/msg/sender.h"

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

void transmit_start(struct sender *sender);
bool transmit_is_ready(const struct sender *sender);
uint32_t transmit_next_length(const struct sender *sender);
/* Sends the next chunk, and returns its length; or 0 if it has to wait for a staging buffer. */
uint32_t transmit_chunk(struct sender *sender);
void transmit_release(struct sender *sender);
