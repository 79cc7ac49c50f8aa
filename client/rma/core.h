/* What group.c does under its lock. Nothing here waits, so a simulation can call it too. */
#pragma once

#include "client/rma/objects.h"

/* For a group that has its client, device, listener and the end of its link for words, and is
 * otherwise zeroed. */
bool core_begin(struct group *group, void *const *handles, unsigned ranks, unsigned rank,
                struct error *error);
/* Frees what the core has allocated. The connections and registrations are the caller's. */
void core_end(struct group *group);
/* At first, and whenever the group wants blocks. `count` is at least 1. */
void core_add_blocks(struct group *group, struct block first, unsigned count);

/* A window of size 0 keeps the numbers in step with the peers'. Returns its handle, or 0 if memory
 * ran out. */
uint64_t core_add_window(struct group *group, struct window window);
/* NULL if the group has no such window now. */
struct window *core_find_window(const struct group *group, uint64_t handle, struct error *error);
void core_remove_window(struct window *window);

bool core_start(struct group *group, const struct transfer *transfer, struct operation **operation,
                struct error *error);
bool core_test(struct group *group, struct operation *operation, bool *done, struct error *error);
void core_turn(struct group *group);
