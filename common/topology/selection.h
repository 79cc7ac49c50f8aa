/* Which of the node's NICs to use, and why not the others. A pure function of a topology.
 * The caller owns the selection, which points into the topology. */
#pragma once

#include "common/topology/topology.h"

/* Exact names: a device, DEVICE:PORT, or a network interface. */
struct nic_names {
    const char (*names)[NIC_NAME_SIZE];
    unsigned count;
};

enum nic_wish {
    /* RDMA, or TCP if no RDMA port can be used, now or once its link is up. */
    WISH_ANY,
    WISH_RDMA,
    WISH_TCP,
};

/* All zero takes the best that the node has. */
struct nic_rules {
    struct nic_names include, exclude;
    enum nic_wish wish;
    struct subnet gid_subnet;
    unsigned pkey;
};

enum nic_verdict {
    NIC_SELECTED,
    /* On purpose: by a setting, or as another kind of fabric. */
    NIC_LEFT_OUT,
    /* Its link is down. */
    NIC_DOWN,
    /* It lacks an address or partition key, or is included but does not exist. */
    NIC_FAULTY,
};

struct nic_candidate {
    struct nic_info info;
    enum nic_verdict verdict;
    /* Empty if selected. */
    char reason[200];
    /* Not selected, but worth opening: it will serve once its link or its address comes. */
    bool awaited;
    /* NULL for a network interface. */
    const struct rdma_port *port;
    /* NULL and -1 where they do not apply or none was found. */
    const struct gid_entry *gid;
    int pkey_index;
};

/* RDMA ports in PCI order, then interfaces if TCP is taken. The selected are all of one kind. */
struct nic_selection {
    struct nic_candidate *nics;
    unsigned count, selected;
    /* Not empty if TCP was taken without being asked for: says why no RDMA NIC was. */
    char tcp_fallback[300];
};

/* False only when memory runs out. */
bool nic_select(struct nic_selection *selection, const struct topology *topology,
                const struct nic_rules *rules);
void nic_selection_free(struct nic_selection *selection);
