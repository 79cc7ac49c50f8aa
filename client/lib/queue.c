#include "client/lib/queue.h"

#include <sys/eventfd.h>

void queue_init(struct queue *queue, struct arena *arena, unsigned index, int doorbell_fd)
{
    *queue = (struct queue){.ring = &arena->rings[index],
                            .arena = arena,
                            .doorbell_fd = doorbell_fd,
                            .free_count = SEND_SLOTS};
    for (unsigned slot = 0; slot < SEND_SLOTS; slot++)
        queue->free_slots[slot] = (uint16_t)slot;
}

void queue_ring_doorbell(struct queue *queue)
{
    struct doorbell *doorbell = &queue->arena->doorbell;
    unsigned index = (unsigned)(queue->ring - queue->arena->rings), word = index / 64;
    SHARED_SET(queue->ring->wants_doorbell, 0);
    __atomic_fetch_or(&doorbell->rung[word], UINT64_C(1) << index % 64, __ATOMIC_SEQ_CST);
    __atomic_fetch_or(&doorbell->summary[word / 64], UINT64_C(1) << word % 64, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&doorbell->sleeping, __ATOMIC_SEQ_CST) &&
        __atomic_exchange_n(&doorbell->sleeping, 0, __ATOMIC_SEQ_CST))
        eventfd_write(queue->doorbell_fd, 1);
}

uint64_t queue_flush(struct queue *queue, uint32_t region, uint64_t offset)
{
    struct flush_slot *slot = &queue->ring->flushes[queue->flushes++ % FLUSH_SLOTS];
    SHARED_SET(slot->region, region);
    SHARED_SET(slot->offset, offset);
    SHARED_PUBLISH(slot->sequence, queue->flushes);
    queue_notify(queue);
    return queue->flushes;
}

void queue_reclaim_send_slots(struct queue *queue)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < queue->released_count; i++) {
        uint16_t slot = queue->released_slots[i];
        if (queue_is_sent(queue, slot, SHARED_GET(queue->ring->sends[slot].sequence)))
            queue_free_send_slot(queue, slot);
        else
            queue->released_slots[kept++] = slot;
    }
    queue->released_count = kept;
}
