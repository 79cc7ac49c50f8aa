/* Gathers the records of every lane that shares a route into as few packets as it can. Records are
 * composed only when a packet can go, so nothing queues up here. The lanes' worker owns it. */
#pragma once

#include "daemon/engine/core/worker.h"

struct packet {
    uint8_t *bytes;
    uint32_t length, capacity;
    /* A record was left out for lack of room. */
    bool full;
};

void coalescer_join(struct lane *lane);
/* Call it before the lane's link closes. */
void coalescer_leave(struct lane *lane);
/* The lane has something to say, at the latest after `delay`. It goes sooner with other records. */
void coalescer_schedule(struct worker *worker, struct lane *lane, uint64_t delay);
/* Sends what is due by `time`. */
void coalescers_flush(struct worker *worker, uint64_t time);

/* Returns where the record's body goes, or NULL if the packet has no room. */
static inline void *packet_add(struct packet *packet, struct lane *lane, enum record_type type,
                               uint64_t number, unsigned index, size_t body_size)
{
    uint32_t length = (uint32_t)(sizeof(struct record) + body_size), padded = record_padded(length);
    if (packet->length + padded > packet->capacity) {
        packet->full = true;
        return NULL;
    }
    struct record *record = (void *)(packet->bytes + packet->length);
    packet->length += padded;
    /* Padding must not carry another job's bytes. */
    *(uint64_t *)(void *)(packet->bytes + packet->length - 8) = 0;
    *record = (struct record){(uint8_t)type,   (uint8_t)index,      (uint16_t)length,
                              lane->remote_id, lane->epoch->cookie, number};
    lane->sent += type > RECORD_PONG;
    return record + 1;
}
