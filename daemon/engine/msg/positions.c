#include "daemon/engine/msg/positions.h"

struct send_cursor send_cursor_load(const struct ring *ring)
{
    uint64_t packed = SHARED_GET(ring->send_cursor);
    return (struct send_cursor){packed >> 16, (uint32_t)(packed & 0xffff) % SEND_SLOTS};
}

unsigned ring_unfinished_sends(const struct ring *ring, uint16_t slots[SEND_SLOTS])
{
    uint64_t taken = send_cursor_load(ring).sequence, sequences[SEND_SLOTS];
    unsigned count = 0;
    /* Looking would fault in the pages of a ring that has never been used. */
    for (unsigned slot = 0; taken && slot < SEND_SLOTS; slot++) {
        uint64_t sequence = SHARED_ACQUIRE(ring->sends[slot].sequence);
        if (sequence > taken || sequence == SHARED_GET(ring->sends[slot].done))
            continue;
        unsigned at = count++;
        for (; at && sequences[at - 1] > sequence; at--) {
            sequences[at] = sequences[at - 1];
            slots[at] = slots[at - 1];
        }
        sequences[at] = sequence;
        slots[at] = (uint16_t)slot;
    }
    return count;
}

unsigned ring_settle_sends(struct ring *ring, uint64_t delivered, uint64_t *bytes)
{
    uint16_t slots[SEND_SLOTS];
    unsigned count = ring_unfinished_sends(ring, slots), finished = 0;
    for (unsigned i = 0; i < count; i++) {
        struct send_slot *send = &ring->sends[slots[i]];
        uint64_t matched = SHARED_GET(send->matched);
        if (matched && matched <= delivered) {
            *bytes += SHARED_GET(send->size) - SHARED_GET(send->truncated);
            finished++;
            SHARED_PUBLISH(send->done, SHARED_GET(send->sequence));
        } else {
            SHARED_SET(send->matched, 0);
        }
    }
    return finished;
}

uint64_t ring_delivered(const struct ring *ring)
{
    uint64_t delivered = 0;
    for (unsigned slot = 0; slot < RECEIVE_SLOTS; slot++) {
        uint64_t done = SHARED_GET(ring->receives[slot].done);
        delivered = done > delivered ? done : delivered;
    }
    return delivered;
}

bool ring_owes_only_released_sends(const struct ring *ring)
{
    bool owes = false;
    for (unsigned i = 0; send_cursor_load(ring).sequence && i < SEND_SLOTS; i++) {
        const struct send_slot *slot = &ring->sends[i];
        if (SHARED_ACQUIRE(slot->sequence) == SHARED_GET(slot->done))
            continue;
        if (!SHARED_GET(slot->released))
            return false;
        owes = true;
    }
    return owes;
}
