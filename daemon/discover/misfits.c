#include "daemon/discover/misfits.h"

#include <stdio.h>
#include <string.h>

#define ADD(found, ...)                                                                       \
    ((found)->misfit_count < MISFITS_MAX                                                      \
         ? error_set(&(found)->misfits[(found)->misfit_count++], ERROR_SETTINGS, __VA_ARGS__) \
         : (void)0)

static bool exists(const struct topology *topology, const char *name)
{
    for (unsigned i = 0; i < topology->port_count; i++) {
        char with_port[NIC_NAME_SIZE + 16];
        snprintf(with_port, sizeof with_port, "%s:%u", topology->ports[i].device,
                 topology->ports[i].number);
        if (strcmp(name, topology->ports[i].device) == 0 || strcmp(name, with_port) == 0)
            return true;
    }
    return topology_interface(topology, name);
}

static bool has_kind(const struct topology *topology, enum nic_kind kind)
{
    for (unsigned i = 0; i < topology->port_count; i++)
        if (topology->ports[i].kind == kind && !topology->ports[i].manages_nvswitch)
            return true;
    return false;
}

void misfits_find(struct discovery *found, const struct topology *topology,
                  const struct nic_options *options)
{
    const char *product = options->platform.product;
    bool has_infiniband = has_kind(topology, NIC_INFINIBAND),
         has_roce = has_kind(topology, NIC_ROCE);
    if (options->pkey && !has_infiniband)
        ADD(found, "nics.pkey is set, but this node has no InfiniBand port");
    if (options->gid_subnet.bits && !has_infiniband && !has_roce)
        ADD(found, "nics.gid_subnet is set, but this node has no RoCE or InfiniBand port");
    if (*product && strcasecmp(product, "none") != 0 &&
        strcmp(known_platform_find(product)->products, "*") == 0)
        ADD(found, "platform.product is %s, for which Ferry has no tuning", product);
    for (unsigned i = 0; i < options->exclude.count; i++)
        if (!exists(topology, options->exclude.names[i]))
            ADD(found, "nics.exclude names %s, but there is no such NIC",
                options->exclude.names[i]);
}
