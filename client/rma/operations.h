/* The life of an operation, and the end of one direction with a peer. */
#pragma once

#include "client/rma/objects.h"

/* It is running, and in no queue. NULL if memory ran out. */
struct operation *operation_new(struct group *group, struct peer *peer, uint32_t local_window,
                                uint64_t local_offset);
/* `why` is NULL if it succeeded. An answer has no owner to test it, so it is freed. */
void operation_finish(struct group *group, struct operation *operation, const struct error *why);
void operation_free(struct group *group, struct operation *operation);

/* Each fails the operations that depend on that direction, now and later. */
void outgoing_fail(struct group *group, struct peer *peer, const struct error *why);
void incoming_fail(struct group *group, struct peer *peer, const struct error *why);
/* Of the same reasons. */
void peer_free_failures(struct peer *peer);
