/* Runs each worker on a thread of its own. The control thread's. */
#pragma once

#include <sched.h>

#include "daemon/engine/engine.h"

/* `cores` gives, for each worker, where it may run; an empty set is anywhere. */
struct threads *threads_start(struct engine *engine, const cpu_set_t *cores, struct error *why);
void threads_stop(struct threads *threads);
/* Pokes each worker, asleep or not. False if one has not answered since the last call. */
bool threads_are_turning(struct threads *threads);
/* The longest that a worker has waited for a core since the last call; 0 if the kernel keeps no
 * count. */
uint64_t threads_starved(struct threads *threads);
