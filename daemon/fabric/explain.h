/* Words for failures that every back end meets. Any thread. */
#pragma once

#include "daemon/fabric/fabric.h"

/* The likeliest cause when a NIC cannot reach GPU memory that it has registered. */
#define ACS_HINT                                                                             \
    "PCIe ACS or an IOMMU may be redirecting traffic between the NIC and the GPU (ferryctl " \
    "doctor names the bridge)"

/* For a device that would not open: replaces `why` if its uverbs node is at fault. libibverbs
 * tries a second path, and reports that one's errno. */
void explain_device_node(struct error *why, const char *device, const char *sysfs_root,
                         const char *node_directory);
/* Says why a NIC would not register `memory`, given the errno. */
void explain_registration(struct error *why, const char *nic, const struct fabric_memory *memory,
                          int error);
