/* Whether NCCL will use GPUDirect between a GPU and a NIC, and why. Plain values. */
#pragma once

#include "client/ctl/node.h"
#include "common/topology/pci_path.h"

#define ACS_REMEDY                                                                            \
    "on bare metal, turn ACS off in the firmware or with `setpci -s BRIDGE ECAP_ACS+6.w=0`, " \
    "which "                                                                                  \
    "weakens the isolation of devices; a virtual machine needs it on, with ATS enabled on the NIC"

struct gdr_pair {
    const struct pci_function *gpu;
    const struct rdma_port *nic;
    struct pci_path route;
    /* By distance alone, and then with what the daemon says of the NIC too. */
    bool near_enough, used;
    /* The remedy is empty if GPUDirect is used. */
    struct words path, reason, remedy;
};

/* What NCCL_NET_GDR_LEVEL allows in this environment. */
enum distance gdr_level(void);
struct gdr_pair gdr_judge(const struct node *node, const struct pci_function *gpu,
                          const struct rdma_port *nic);
/* The route's bridges in that state, as a list. */
struct words gdr_bridges(const struct pci_path *route, enum acs acs);
/* Why each way to GPU memory fails on the NIC. */
struct words gdr_failures(const Ferry__Nic *nic);
const char *gdr_mechanism_remedy(const Ferry__Status *status);
