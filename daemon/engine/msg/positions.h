/* Where a connection stands, read from its ring alone. For whichever thread owns the ring. */
#pragma once

#include <stdbool.h>

#include "proto/ring.h"

struct send_cursor {
    /* The last send that a daemon has taken, and the slot of the next. */
    uint64_t sequence;
    uint32_t next_slot;
};

static inline void send_cursor_save(struct ring *ring, struct send_cursor cursor)
{
    SHARED_SET(ring->send_cursor, cursor.sequence << 16 | cursor.next_slot);
}

struct send_cursor send_cursor_load(const struct ring *ring);
/* Lists the slots of the sends taken but not finished, oldest first. Returns how many. */
unsigned ring_unfinished_sends(const struct ring *ring, uint16_t slots[SEND_SLOTS]);
/* Finishes the sends that went to the first `delivered` receives, and frees the rest to be
 * matched again. Returns the number finished, and adds their sizes to `bytes`. */
unsigned ring_settle_sends(struct ring *ring, uint64_t delivered, uint64_t *bytes);
uint64_t ring_delivered(const struct ring *ring);
/* The job has been told that some sends are complete which are not yet delivered, and it waits for
 * no others. */
bool ring_owes_only_released_sends(const struct ring *ring);
