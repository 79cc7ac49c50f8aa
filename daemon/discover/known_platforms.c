/* The figures are those that AWS has found best, and applies in its own plugin. */
#include "daemon/discover/known_platforms.h"

#include <fnmatch.h>

#define BUFFERS "NCCL_BUFFSIZE=8388608 NCCL_P2P_NET_CHUNKSIZE=524288"
#define HOPPER_AND_LATER                                                      \
    BUFFERS " NCCL_NVLS_CHUNKSIZE=524288 NCCL_NVLSTREE_MAX_CHUNKSIZE=524288 " \
            "NCCL_NET_FORCE_FLUSH=0"
/* Two GPUs share each switch, and each is to keep to its own device. */
#define PAIRED_GPUS HOPPER_AND_LATER " NCCL_NETDEVS_POLICY=max:1"

/* The first that matches counts. */
static const struct known_platform platforms[] = {
    {"p4d", "p4d.24xlarge", BUFFERS, 75, .topology = TOPOLOGY_SWITCH_FOR_EACH_BUS},
    {"p4de", "p4de.24xlarge", BUFFERS, 75, .topology = TOPOLOGY_SWITCH_FOR_EACH_BUS},
    {"g5", "g5.48xlarge", "", 75, .topology = TOPOLOGY_TWO_SOCKETS},
    {"p5.4xlarge", "p5.4xlarge", "", .latency_us = 75},
    {"p5", "p5.*", HOPPER_AND_LATER, 75, .joins_nics = true},
    {"p5e", "p5e.*", HOPPER_AND_LATER, 75, .joins_nics = true},
    {"p5en", "p5en.*", PAIRED_GPUS, 35, .joins_nics = true, .writes_in_order = true},
    {"p6-b200", "p6-b200.*", PAIRED_GPUS, 35, .joins_nics = true},
    {"p6", "p6[-e]*", HOPPER_AND_LATER, 35, .joins_nics = true},
    {"efa", "*", "", .latency_us = 75},
};

const struct known_platform *known_platform_find(const char *product)
{
    const struct known_platform *platform = platforms;
    while (fnmatch(platform->products, product, 0) != 0)
        platform++;
    return platform;
}
