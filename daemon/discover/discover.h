/* Finds the node's NICs and opens a fabric on each one that can be used. The control thread. */
#pragma once

#include "daemon/fabric/fabric.h"
#include "daemon/fabric/options.h"

struct discovered_nic {
    struct nic_info info;
    /* NULL if the NIC cannot be used; `unusable` then says why. A NIC that is down has a fabric
     * all the same, if its back end allows, and `unusable` says what it is waiting for. */
    struct fabric *fabric;
    /* Left out on purpose (by a setting, or as another kind of fabric) rather than faulty. */
    bool left_out;
    struct error unusable;
};

/* NICs are in PCI order, followed by any that came later. The usable ones are all of one kind, and
 * of one back end. */
struct discovery {
    struct discovered_nic *nics;
    unsigned count;
    /* Not empty if TCP was taken without being asked for: says why no RDMA NIC was. */
    struct error tcp_fallback;
    char libfabric_version[16];
};

/* Call it before any thread starts: it sets the libraries' environment. Finding nothing is no
 * error.
 */
void discovery_run(struct discovery *found, const struct nic_options *options);
/* The same, on a copy of /sys and with another directory in place of /dev/infiniband. */
void discovery_run_in(struct discovery *found, const struct nic_options *options,
                      const char *sysfs_copy, const char *node_directory);
/* Looks for RDMA NICs that `known` has no fabric for. It may block, and may run on another thread
 * while nothing changes `known`. */
void discovery_run_again(struct discovery *found, const struct discovery *known,
                         const struct nic_options *options);
/* Takes over one of those, with its fabric. */
void discovery_add(struct discovery *known, const struct discovered_nic *nic);
void discovery_close(struct discovery *found);
