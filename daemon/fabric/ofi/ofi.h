/* The libfabric back end. Each call loads the library if need be, and fills `why` on failure.
 * One thread at a time. */
#pragma once

#include "daemon/fabric/fabric.h"

/* Listens on, and connects from, the address in `nic`. */
struct fabric *ofi_tcp_open(const struct nic_info *nic, struct error *why);
struct fabric *ofi_efa_open(const struct nic_info *nic, struct error *why);
/* InfiniBand or RoCE, through the provider verbs;ofi_rxm. */
struct fabric *ofi_rxm_open(const struct nic_info *nic, struct error *why);
