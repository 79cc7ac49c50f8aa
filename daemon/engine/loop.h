/* A worker's loop, one turn at a time. threads.h or a simulation calls it, on the worker's thread.
 */
#pragma once

#include <poll.h>

#include "daemon/engine/core/worker.h"

enum {
    WORKER_WAIT_FDS = NICS_MAX + 2
};

struct worker *worker_new(struct engine *engine, unsigned index, struct error *why);
void worker_free(struct worker *worker);
/* Does whatever can be done without waiting. False if there was nothing. */
bool worker_turn(struct worker *worker, uint64_t now);
/* Returns the time until which the worker may sleep, or 0 if it may not. After either, and before
 * its next turn, it calls worker_woke. */
uint64_t worker_prepare_sleep(struct worker *worker);
unsigned worker_wait_fds(const struct worker *worker, struct pollfd fds[WORKER_WAIT_FDS]);
void worker_woke(struct worker *worker);
