#include "common/topology/nic.h"

const char *nic_kind_name(enum nic_kind kind)
{
    switch (kind) {
    case NIC_TCP:
        return "tcp";
    case NIC_INFINIBAND:
        return "infiniband";
    case NIC_ROCE:
        return "roce";
    case NIC_EFA:
        return "efa";
    }
    return "unknown";
}
