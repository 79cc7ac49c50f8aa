/* Finds the node's NICs and opens a fabric on each one that can be used. The control thread. */
#pragma once

#include "daemon/discover/found.h"
#include "daemon/fabric/options.h"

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
