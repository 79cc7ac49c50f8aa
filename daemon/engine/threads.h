/* Runs each worker on a thread of its own. The control thread's. */
#pragma once

#include "daemon/engine/engine.h"

/* `numa_nodes` gives, for each worker, the node to run on, or -1 for any. */
struct threads *threads_start(struct engine *engine, const int *numa_nodes, struct reason *why);
void threads_stop(struct threads *threads);
/* Pokes each worker, asleep or not. False if one has not answered since the last call. */
bool threads_are_turning(struct threads *threads);
