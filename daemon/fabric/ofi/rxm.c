/* InfiniBand and RoCE through libfabric, which finds its peers by IP address. */
#include <string.h>

#include "common/topology/address.h"
#include "daemon/fabric/ofi/objects.h"
#include "daemon/fabric/ofi/ofi.h"

/* rxm is safe to close only with a shared receive queue, and on one of those libfabric takes a
 * write's immediate data for an ordinary message. */
static const struct ofi_provider provider = {.sends_notices = true, .cannot_wait = true};

/* A RoCE port's address is its GID. An InfiniBand port's is that of its IPoIB interface. */
static bool suits(const struct fi_info *offer, const struct nic_info *nic)
{
    struct socket_address source;
    if (strcmp(offer->domain_attr->name, nic->device) != 0 || !offer->src_addr ||
        !socket_address_from_system(offer->src_addr, &source))
        return false;
    return nic->kind == NIC_ROCE ? memcmp(&source.ip, &nic->subnet.address, sizeof source.ip) == 0
                                 : !ip_is_link_local(&source.ip);
}

struct fabric *ofi_rxm_open(const struct nic_info *nic, struct error *why)
{
    if (nic->kind == NIC_INFINIBAND && strcmp(nic->name, nic->device) != 0) {
        error_set(why, ERROR_NIC,
                  "libfabric cannot choose between a device's InfiniBand ports; "
                  "set nics.backend to verbs");
        return NULL;
    }
    if (!ofi_library_load(why))
        return NULL;
    struct fi_info *hints = ofi_hints("verbs;ofi_rxm");
    struct fi_info *info = hints ? ofi_find(hints, nic, suits) : NULL;
    if (!info) {
        error_set(why, ERROR_NIC,
                  "libfabric's provider verbs;ofi_rxm does not offer it; that needs an IP "
                  "address on the port, and the rdma_ucm kernel module");
        return NULL;
    }
    struct ofi_fabric *fabric = ofi_fabric_open(&provider, info, nic, why);
    if (!fabric)
        return NULL;
    fabric->base.traits.order = ORDER_LL128;
    return &fabric->base;
}
