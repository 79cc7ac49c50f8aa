/* The two halves of topology_read, private to this folder. False when memory runs out. */
#pragma once

#include "common/topology/topology.h"

/* The tables of GIDs and partitions are many files. */
bool read_rdma_ports(struct topology *topology, const char *root, bool with_tables);
bool read_interfaces(struct topology *topology, const char *root, bool this_machine);

/* Hexadecimal groups between colons, as GUIDs and MAC addresses are written; 0 if unreadable. */
uint64_t read_hex_groups(const char *directory, const char *name);
/* The ports must be in order. */
void mark_nvswitch_ports(struct topology *topology, const char *root);
void remember_nvswitch_ports(const struct topology *topology);
