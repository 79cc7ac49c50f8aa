/* What discovery has found. The control thread's. */
#pragma once

#include "daemon/discover/known_platforms.h"
#include "daemon/fabric/fabric.h"

struct discovered_nic {
    struct nic_info info;
    /* NULL if the NIC cannot be used; `unusable` then says why. A NIC that is down has a fabric
     * all the same, if its back end allows, and `unusable` says what it is waiting for. */
    struct fabric *fabric;
    /* Left out on purpose (by a setting, or as another kind of fabric) rather than faulty. */
    bool left_out;
    struct error unusable;
    /* NICs with the same number, other than 0, are for NCCL to join into one device. */
    unsigned group;
};

/* NICs are in PCI order, except within a group, followed by any that came later. The usable ones
 * are all of one kind, and of one back end. */
enum {
    MISFITS_MAX = 8
};

struct discovery {
    struct discovered_nic *nics;
    unsigned count;
    /* Not empty if TCP was taken without being asked for: says why no RDMA NIC was. */
    struct error tcp_fallback;
    /* Settings that fit nothing on this node. */
    struct error misfits[MISFITS_MAX];
    unsigned misfit_count;
    char libfabric_version[16];

    /* The machine's product name, and its entry in the table or NULL. */
    char product[64];
    const struct known_platform *platform;
    /* NCCL's XML, if the machine hides its topology; otherwise NULL. */
    char *topology;
};
