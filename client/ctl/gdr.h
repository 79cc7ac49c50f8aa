/* Whether NCCL will use GPUDirect between a GPU and a NIC, and why. Plain values. */
#pragma once

#include "client/ctl/node.h"
#include "common/topology/pci_path.h"

#define ACS_REMEDY                                                                            \
    "on bare metal, turn ACS off in the firmware or with `setpci -s BRIDGE ECAP_ACS+6.w=0`, " \
    "which "                                                                                  \
    "weakens the isolation of devices; a virtual machine needs it on, with ATS enabled on the NIC"

enum {
    /* DGX Spark's. */
    GPU_GB10 = 0x2e12
};

struct gdr_pair {
    const struct pci_function *gpu;
    const struct rdma_port *nic;
    struct pci_path route;
    /* By distance alone, and then with what the daemon says of the NIC too. */
    bool near_enough, used;
    /* It goes over the GPU's C2C link to its processor; the GPU has no GPUDirect at all. */
    bool by_c2c, is_impossible;
    /* The remedy is empty if GPUDirect is used. */
    struct words path, reason, remedy;
};

/* What NCCL_NET_GDR_LEVEL allows in this environment. */
enum distance gdr_level(void);
struct gdr_pair gdr_judge(const struct node *node, const struct pci_function *gpu,
                          const struct rdma_port *nic);
/* As NCCL names it. */
const char *gdr_distance(const struct gdr_pair *pair);
/* Whether jobs would be offered it. */
bool gdr_may_carry(const struct node *node, const struct rdma_port *port);
/* The route's bridges in that state, as a list. */
struct words gdr_bridges(const struct pci_path *route, enum acs acs);
/* Why each way to GPU memory fails on the NIC. */
struct words gdr_failures(const Ferry__Nic *nic);
const char *gdr_mechanism_remedy(const Ferry__Status *status);
/* One that could use GPUDirect. */
bool gdr_has_gpu(const struct node *node);
