/* Which worker does what. */
#pragma once

#include "daemon/control/node.h"

unsigned placement_worker_count(const struct node *node, unsigned cores);
/* The NUMA node of the worker's NICs, or -1. */
int placement_numa_node(const struct node *node, unsigned worker);
/* The home of every connection whose device begins with this NIC. */
unsigned placement_home(const struct node *node, unsigned nic);
unsigned placement_lanes_per_rail(const struct node *node);
/* Gives each lane its rail and worker. */
void placement_assign_lanes(const struct node *node, struct circuit *circuit);
