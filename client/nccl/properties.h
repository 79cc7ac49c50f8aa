/* A device's properties, in the shapes of older versions. Any thread. */
#pragma once

#include "client/nccl/abi.h"

#define COMMON_PROPERTIES(from)                                                          \
    .name = (from).name, .pci_path = (from).pci_path, .guid = (from).guid,               \
    .pointer_support = (from).pointer_support, .speed_mbps = (from).speed_mbps,          \
    .port = (from).port, .latency_us = (from).latency_us, .comms_max = (from).comms_max, \
    .group_max = (from).group_max

static inline void properties_narrow(const struct net_properties_v12 *all,
                                     struct net_properties_v9 *out)
{
    *out = (struct net_properties_v9){COMMON_PROPERTIES(*all),
                                      .registration_is_global = all->registration_is_global,
                                      .force_flush = all->force_flush,
                                      .message_max = all->message_max,
                                      .collective_max = all->collective_max,
                                      .device_type = all->device_type};
    for (int i = 0; i < all->members.count && i < NET_MEMBERS_MAX_V9; i++)
        out->members.devices[out->members.count++] = all->members.devices[i];
}

/* What `get` says of the device, in the layout of version 11. */
static inline enum net_result properties_as_v11(enum net_result (*get)(int,
                                                                       struct net_properties_v12 *),
                                                int device, struct net_properties_v11 *out)
{
    struct net_properties_v12 all = {0};
    enum net_result result = get(device, &all);
    properties_narrow(&all, &out->v9);
    out->multi_request_max = all.multi_request_max;
    return result;
}
