/* The kinds of machine on which NCCL needs to be told more than it can see. Constant. */
#pragma once

#include <stdbool.h>

enum hidden_topology {
    TOPOLOGY_VISIBLE,
    /* The GPUs and NICs on each root bus share a switch. */
    TOPOLOGY_SWITCH_FOR_EACH_BUS,
    /* Half of the GPUs are on each of two sockets, and the NICs are on the second. */
    TOPOLOGY_TWO_SOCKETS,
};

struct known_platform {
    const char *name;
    /* A shell pattern for DMI's product name. */
    const char *products;
    /* NAME=VALUE, with spaces between. */
    const char *variables;
    unsigned latency_us;
    enum hidden_topology topology;
    bool joins_nics;
    /* Its writes keep 128-byte blocks whole. The device does not say so, because it may place a
     * write twice before it completes, which NCCL does not mind. */
    bool writes_in_order;
};

/* The entries hold only where EFA is in use. The last serves any other machine with it. */
const struct known_platform *known_platform_find(const char *product);
