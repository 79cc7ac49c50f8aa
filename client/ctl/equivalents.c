#include "client/ctl/equivalents.h"

#include <fnmatch.h>
#include <stddef.h>

#define GID_ADVICE "ferryd chooses the GID (`ferryctl explain gid`), within nics.gid_subnet if set"

/* The first that matches applies. */
static const struct equivalent equivalents[] = {
    {"NCCL_IB_HCA", AS_NICS, .setting = "nics.include"},
    {"NCCL_IB_DISABLE", AS_BACKEND, .setting = "nics.backend"},
    {"NCCL_NET", AS_BACKEND, .setting = "nics.backend"},
    {"NCCL_SOCKET_IFNAME", AS_INTERFACES, .setting = "nics.include"},
    {"NCCL_IB_ADDR_RANGE", AS_SUBNET, .setting = "nics.gid_subnet"},
    {"NCCL_IB_SL", AS_NUMBER, .setting = "nics.service_level", .most = 15},
    {"NCCL_IB_TC", AS_NUMBER, .setting = "nics.traffic_class", .most = 255},
    {"NCCL_IB_TIMEOUT", AS_NUMBER, .setting = "nics.ack_timeout", .most = 31},
    {"NCCL_IB_RETRY_CNT", AS_NUMBER, .setting = "nics.retry_count", .most = 7},
    {"NCCL_IB_QPS_PER_CONNECTION", AS_NUMBER, .setting = "nics.queue_pairs", .least = 1,
     .most = 32},
    {"NCCL_IB_PCI_RELAXED_ORDERING", AS_SWITCH, .setting = "nics.relaxed_ordering", .most = 2},
    {"NCCL_IB_ADAPTIVE_ROUTING", AS_SWITCH, .setting = "nics.adaptive_routing", .most = 1},
    {"NCCL_IB_ECE_ENABLE", AS_SWITCH, .setting = "nics.ece", .most = 1},
    {"NCCL_IB_DATA_DIRECT", AS_SWITCH, .setting = "nics.data_direct", .most = 1},
    {"NCCL_IB_@(GID_INDEX|ADDR_FAMILY|ROCE_VERSION_NUM)", NOT_NEEDED, .advice = GID_ADVICE},
    {"NCCL_IB_PKEY", NO_EQUIVALENT,
     .advice = "it is an index, and nics.pkey takes the key itself, from "
               "/sys/class/infiniband/*/ports/*/pkeys/"},
    {"NCCL_@(SOCKET_NTHREADS|NSOCKS_PERTHREAD)", NOT_NEEDED,
     .advice = "ferryd chooses its threads, unless engine.workers is set"},
    {"NCCL_NET_PLUGIN?(_REF_COUNT)", NOT_NEEDED, .advice = "`ferryctl env` sets it"},
    {"FI_@(PROVIDER|EFA_USE_DEVICE_RDMA|EFA_FORK_SAFE)", NOT_NEEDED,
     .advice = "ferryd chooses libfabric's provider and its ways; keep it only for other users of "
               "libfabric"},
    {"FI_*", NO_EQUIVALENT,
     .advice = "a job loads no libfabric for Ferry; if ferryd should have it, put it in the "
               "service's environment"},
    {"OFI_NCCL_*", NO_EQUIVALENT, .advice = "it belongs to the plugin that Ferry replaces"},
    {"NCCL_IB_*", NO_EQUIVALENT, .advice = "it belongs to NCCL's own IB transport"},
};

const struct equivalent *equivalent_of(const char *name)
{
    for (size_t i = 0; i < sizeof equivalents / sizeof *equivalents; i++)
        if (fnmatch(equivalents[i].pattern, name, FNM_EXTMATCH) == 0)
            return &equivalents[i];
    return NULL;
}
