/* The pieces of a tenant's staging region. Sends and receives each have their own, so that
 * neither can hold what the other needs to finish. Any worker. */
#pragma once

#include "daemon/engine/engine.h"

/* Even pieces are for sends, and odd ones for receives. */
enum piece_use {
    PIECE_FOR_SEND,
    PIECE_FOR_RECEIVE,
};

/* -1 if none is free. */
int piece_take(struct tenant *tenant, enum piece_use use);
void piece_give_back(struct tenant *tenant, unsigned piece);

static inline uint64_t piece_offset(unsigned piece)
{
    return (uint64_t)piece * STAGING_PIECE;
}
