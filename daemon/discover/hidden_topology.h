/* Describing to NCCL the switches and sockets that a hypervisor hides. Any thread. */
#pragma once

#include "common/topology/pci_tree.h"
#include "daemon/discover/found.h"

/* NCCL's XML, which the caller frees; NULL if there is nothing to describe. */
char *hidden_topology_describe(const struct discovery *found, const struct pci_tree *tree);
