/* The pieces of a tenant's staging region. Sends and receives each have their own, so that
 * neither can hold what the other needs to finish. Any worker. */
#pragma once

#include "daemon/engine/lodger.h"

/* These return -1 if there is none to be had. */
int piece_take_for_send(struct tenant *tenant);
/* For bytes that the receiver has yet to grant room for. It leaves half of the pieces: that room
 * may be held by another connection, which needs a piece here to finish. */
int piece_take_ahead(struct tenant *tenant);
int piece_take_for_receive(struct tenant *tenant, uint32_t length);
void piece_give_back(struct tenant *tenant, unsigned piece);

static inline uint64_t piece_offset(unsigned piece)
{
    return (uint64_t)piece * STAGING_PIECE;
}

/* NULL if the tenant has no staging region. */
uint8_t *piece_memory(const struct lodger *lodger, unsigned piece);
/* For the worker whose core has just filled a granted piece: a GPU that has to fetch it from that
 * core's cache slows all the workers. `piece` is the peer's word, and may be anything. */
void piece_demote(const struct worker *worker, const struct tenant *tenant, unsigned piece);
