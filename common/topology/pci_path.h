/* The PCI route from a GPU to a NIC, and its distance as NCCL counts it. Pure functions. */
#pragma once

#include "common/topology/pci_tree.h"

enum distance {
    /* Only as a level, which no route meets. */
    DISTANCE_LOC,
    /* One switch. */
    DISTANCE_PIX,
    /* Several switches. */
    DISTANCE_PXB,
    /* Through the CPU, within a NUMA node. */
    DISTANCE_PHB,
    /* Between NUMA nodes. */
    DISTANCE_SYS,
    DISTANCE_DEFAULT_LEVEL = DISTANCE_PXB,
};

enum {
    PCI_PATH_DEPTH_MAX = 20
};

struct pci_path_end {
    /* As in pci0000:a0; empty if the device's place in the tree is unknown. */
    char root_complex[PCI_ADDRESS_SIZE];
    int numa_node;
    bool behind_switch;
    /* The tree's file places it, and gives it a C2C link. */
    bool is_in_file, has_c2c;
};

struct pci_path_bridge {
    char address[PCI_ADDRESS_SIZE];
    enum acs acs;
};

struct pci_path {
    enum distance distance;
    struct pci_path_end gpu, nic;
    /* Within PXB: the upstream port of the lowest switch that both are behind. */
    char shared_switch[PCI_ADDRESS_SIZE];
    /* Every bridge that the traffic crosses, from the GPU on. */
    unsigned bridge_count;
    struct pci_path_bridge bridges[2 * PCI_PATH_DEPTH_MAX];
};

struct pci_path pci_path_find(const struct pci_tree *tree, const struct pci_location *gpu,
                              const struct pci_location *nic);

/* Whether the device at a resolved path lies behind a switch. */
bool pci_path_has_switch(const char *path);
/* Whether the devices at two resolved paths are one, or lie behind one switch. Whatever is within
 * PXB of the first is then within PXB of the second. */
bool pci_path_stays_in_switch(const char *path, const char *other_path);

const char *distance_name(enum distance distance);
/* The greatest distance that a value of NCCL_NET_GDR_LEVEL allows. False if NCCL ignores it. */
bool distance_parse_level(const char *text, enum distance *level);
