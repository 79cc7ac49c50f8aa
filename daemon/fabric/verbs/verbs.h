/* The verbs back end, for InfiniBand and RoCE. The control thread. */
#pragma once

#include "daemon/fabric/fabric.h"
#include "daemon/fabric/options.h"
#include "daemon/topology/selection.h"

/* Copies what it needs of a selected port and of the options. */
struct fabric *verbs_open(const struct nic_candidate *nic, const struct nic_options *options,
                          struct reason *why);
