/* Settings that are well formed, but fit nothing on this node. A name in nics.include, and a subnet
 * or partition that a port lacks, are said of that NIC instead. */
#pragma once

#include "common/topology/topology.h"
#include "daemon/discover/found.h"
#include "daemon/fabric/options.h"

void misfits_find(struct discovery *found, const struct topology *topology,
                  const struct nic_options *options);
