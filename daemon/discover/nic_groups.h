/* Dealing the NICs on each PCIe switch out to its GPUs. The control thread. */
#pragma once

#include "common/topology/pci_tree.h"
#include "daemon/discover/found.h"

/* Sets each NIC's group, and puts the NICs of a group in the order of their rails. */
void nic_groups_form(struct discovery *found, const struct pci_tree *tree);
