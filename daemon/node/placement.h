/* Which worker serves which NIC, and where it runs. */
#pragma once

#include "daemon/node/node.h"

/* Call it before the engine exists. */
unsigned placement_worker_count(const struct node *node, unsigned cores);
/* The cores that a worker may run on; none for any. It also notes the worker's NUMA node. */
cpu_set_t placement_place_worker(struct node *node, unsigned worker);

/* A NIC gets its home worker when a job first uses it, so that idle NICs take none. */
void placement_take_nic(struct node *node, unsigned nic);
void placement_release_nic(struct node *node, unsigned nic);
unsigned placement_home(const struct node *node, unsigned nic);

unsigned placement_lanes_per_rail(const struct node *node);
/* Its rails and shared_nic must be set. */
void placement_assign_lanes(const struct node *node, struct conn_epoch *epoch);
/* The longest write. */
uint64_t placement_chunk(const struct node *node);
