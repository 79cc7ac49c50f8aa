/* The peers that are in use, and the connections with them. */
#pragma once

#include "client/rma/objects.h"

/* Puts it in use, if it is not. NULL if memory ran out. */
struct peer *peer_get(struct group *group, unsigned rank);
/* False, with group->wants_blocks set, while there is none. */
bool block_take(struct group *group, struct block *block);

/* Dials, or goes on doing so. False if that has failed; otherwise see link->is_ready. */
bool link_advance(struct group *group, struct link *link, unsigned rank, enum link_kind kind,
                  struct error *error);
/* Gives each new connection to the peer that it names. */
void links_accept(struct group *group);
