/* A sender's board (proto/records.h): the receiver writes notices there, and the sender looks for
 * them while it has unfinished sends. They take no receive and raise no completion, so they cannot
 * wake a worker either. The home worker's. */
#pragma once

#include "daemon/engine/core/flow.h"

/* Seals the notices and writes them from that slot on. False if they must go in a packet. */
bool board_write(struct flow *flow, unsigned slot, struct notice *notices, unsigned count);

static inline const struct notice *board_slot(const struct flow *flow, unsigned slot)
{
    return (const struct notice *)flow->epoch->lanes->link->board + slot;
}

/* Copies the slot. False if the NIC is in the middle of writing it. */
bool board_read(const struct flow *flow, unsigned slot, struct notice *notice);
