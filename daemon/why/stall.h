/* Samples every connection's waits, and starts a walk for a process that has waited for longer than
 * waits.stall. */
#pragma once

#include "daemon/node/node.h"

/* For each turn. Returns when it is next due. */
uint64_t stalls_watch(struct node *node);
