/* The libfabric back end. Each call loads the library if need be, and fills `why` on failure.
 * One thread at a time. */
#pragma once

#include "daemon/fabric/fabric.h"
#include "daemon/fabric/options.h"

/* Listens on, and connects from, the address in `nic`. */
struct fabric *ofi_tcp_open(const struct nic_info *nic, struct error *why);
/* `writes_in_order` is what the platform is known for, whatever the device says. */
struct fabric *ofi_efa_open(const struct nic_info *nic, const struct nic_options *options,
                            bool writes_in_order, struct error *why);
/* InfiniBand or RoCE, through the provider verbs;ofi_rxm. */
struct fabric *ofi_rxm_open(const struct nic_info *nic, struct error *why);
