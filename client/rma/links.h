/* The peers that are in use, and the connections with them. */
#pragma once

#include "client/rma/objects.h"

/* Puts it in use, if it is not. NULL if memory ran out. */
struct peer *peer_get(struct group *group, unsigned rank);
/* False, with group->wants_blocks set, while there is none. */
bool block_take(struct group *group, struct block *block);

/* Both are called until link->end, or link->is_ready, is set. False if the link has failed. The
 * second dials too, and then says whose link it is. */
bool link_dial(struct group *group, struct link *link, const struct handle *handle,
               struct error *error);
bool link_advance(struct group *group, struct link *link, unsigned rank, enum link_kind kind,
                  struct error *error);
/* Gives each new connection to the peer that it names. */
void links_accept(struct group *group);
