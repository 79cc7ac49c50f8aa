/* The verbs back end, for InfiniBand and RoCE. The control thread. */
#pragma once

#include "common/topology/selection.h"
#include "daemon/fabric/fabric.h"
#include "daemon/fabric/options.h"

/* Copies what it needs of a selected or awaited port and of the options. `sysfs_copy` is NULL for
 * this machine, and must last. */
struct fabric *verbs_open(const struct nic_candidate *nic, const struct nic_options *options,
                          const char *sysfs_copy, struct error *why);
