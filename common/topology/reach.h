/* Which of a node's interfaces and addresses other nodes can reach. Pure functions. */
#pragma once

#include "common/topology/topology.h"

/* From the worst. Only the interfaces of the best rank that the node has are used. */
enum reach {
    REACH_NONE,
    REACH_CONTAINERS,
    REACH_LOOPBACK,
    REACH_BMC,
    REACH_TUNNEL,
    /* It has only a link-local address, as on a cable between two nodes. */
    REACH_ONE_LINK,
    /* Its subnet has room only for a router, as the uplinks of a node that is routed to have. */
    REACH_ROUTER,
    REACH_NETWORK,
};

/* The address that it would use, or NULL. */
const struct subnet *reach_address(const struct net_interface *interface);
enum reach reach_of(const struct topology *topology, const struct net_interface *interface);
/* Why an interface of that rank gives way to a better one. */
const char *reach_explain(enum reach reach);
/* What peers are told to dial; 127.0.0.1 if the node has nothing else. */
struct ip_address reach_own_address(const struct topology *topology);
