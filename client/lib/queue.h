/* The plugin's side of one ring. One thread posts and tests; none of this takes a lock or makes a
 * system call, except to wake a worker that sleeps. */
#pragma once

#include <stdbool.h>

#include "proto/ring.h"

struct queue {
    struct ring *ring;
    struct arena *arena;
    int doorbell_fd;
    /* Sends or receives posted, and flushes. */
    uint64_t posted, flushes;
    /* A sender's free slots, in the order that they will be used. The first is spoken for. */
    uint16_t free_slots[SEND_SLOTS];
    unsigned first_free, free_count;
    /* Slots whose sends were released, and which the daemon may still need. */
    uint16_t released_slots[SEND_SLOTS];
    unsigned released_count;
};

/* A range of a region. Region 0 goes with size 0. */
struct extent {
    uint32_t region, size;
    uint64_t offset;
    int32_t tag;
};

/* The ring must be all zeroes. */
void queue_init(struct queue *queue, struct arena *arena, unsigned index, int doorbell_fd);
void queue_ring_doorbell(struct queue *queue);

static inline void queue_notify(struct queue *queue)
{
    doorbell_barrier();
    if (SHARED_GET(queue->ring->wants_doorbell))
        queue_ring_doorbell(queue);
}

static inline bool queue_can_send(const struct queue *queue)
{
    return queue->free_count > 1;
}

static inline unsigned queue_next_send_slot(const struct queue *queue)
{
    return queue->free_slots[queue->first_free];
}

/* Each post returns its sequence number. */
static inline uint64_t queue_send(struct queue *queue, const struct extent *message)
{
    struct send_slot *slot = &queue->ring->sends[queue_next_send_slot(queue)];
    queue->first_free = queue->first_free + 1 < SEND_SLOTS ? queue->first_free + 1 : 0;
    queue->free_count--;
    SHARED_SET(slot->offset, message->offset);
    SHARED_SET(slot->size, message->size);
    SHARED_SET(slot->region, message->region);
    SHARED_SET(slot->tag, message->tag);
    SHARED_SET(slot->next_slot, queue_next_send_slot(queue));
    SHARED_SET(slot->matched, 0);
    SHARED_SET(slot->truncated, 0);
    SHARED_SET(slot->released, 0);
    SHARED_PUBLISH(slot->sequence, ++queue->posted);
    queue_notify(queue);
    return queue->posted;
}

static inline bool queue_is_sent(const struct queue *queue, unsigned slot, uint64_t sequence)
{
    return SHARED_ACQUIRE(queue->ring->sends[slot].done) == sequence;
}

static inline void queue_free_send_slot(struct queue *queue, unsigned slot)
{
    queue->free_slots[(queue->first_free + queue->free_count++) % SEND_SLOTS] = (uint16_t)slot;
}

static inline bool queue_is_released(const struct queue *queue, unsigned slot)
{
    return SHARED_ACQUIRE(queue->ring->sends[slot].released);
}

/* In place of queue_free_send_slot, for a send that may not be done. */
static inline void queue_release_send_slot(struct queue *queue, unsigned slot)
{
    queue->released_slots[queue->released_count++] = (uint16_t)slot;
}

/* Frees those of them that are done by now. */
void queue_reclaim_send_slots(struct queue *queue);

static inline struct receive_slot *queue_receive_slot(const struct queue *queue, uint64_t sequence)
{
    return &queue->ring->receives[(sequence - 1) % RECEIVE_SLOTS];
}

/* The caller must be done with the receive posted RECEIVE_SLOTS before this one. */
static inline uint64_t queue_receive(struct queue *queue, const struct extent *buffers,
                                     unsigned count)
{
    struct receive_slot *slot = queue_receive_slot(queue, ++queue->posted);
    for (unsigned i = 0; i < count; i++) {
        SHARED_SET(slot->buffers[i].offset, buffers[i].offset);
        SHARED_SET(slot->buffers[i].size, buffers[i].size);
        SHARED_SET(slot->buffers[i].region, buffers[i].region);
        SHARED_SET(slot->buffers[i].tag, buffers[i].tag);
    }
    SHARED_SET(slot->count, count);
    SHARED_PUBLISH(slot->sequence, queue->posted);
    queue_notify(queue);
    return queue->posted;
}

static inline bool queue_is_received(const struct queue *queue, uint64_t sequence)
{
    return SHARED_ACQUIRE(queue_receive_slot(queue, sequence)->done) == sequence;
}

/* The flush posted FLUSH_SLOTS before this one must be done. */
uint64_t queue_flush(struct queue *queue, uint32_t region, uint64_t offset);

static inline bool queue_is_flushed(const struct queue *queue, uint64_t sequence)
{
    return SHARED_ACQUIRE(queue->ring->flushed) >= sequence;
}
