#include "common/topology/reach.h"

#include <string.h>

#include "common/topology/address.h"

static bool serves_containers(const char *name)
{
    static const char *const prefixes[] = {
        "docker", "br-",    "virbr", "veth",    "cni",   "podman", "lxc",   "lxd",
        "cali",   "cilium", "kube-", "flannel", "weave", "tunl",   "vxlan", "nodelocal"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* IPv4 first. An IPv6 link-local address means nothing to a peer without its interface, and an IPv4
 * one on lo is a service's. */
static int rank_of(const struct net_interface *interface, const struct ip_address *ip)
{
    if (ip_is_link_local(ip))
        return ip_is_v4(ip) && !interface->loopback ? 3 : 0;
    return (ip_is_loopback(ip) ? 1 : 4) + ip_is_v4(ip);
}

const struct subnet *reach_address(const struct net_interface *interface)
{
    const struct subnet *best = NULL;
    int best_rank = 0;
    for (unsigned i = 0; i < interface->address_count; i++) {
        int rank = rank_of(interface, &interface->addresses[i].address);
        if (rank > best_rank) {
            best = &interface->addresses[i];
            best_rank = rank;
        }
    }
    return best;
}

static enum reach reach_alone(const struct net_interface *interface)
{
    const struct subnet *address = reach_address(interface);
    if (!address)
        return REACH_NONE;
    if (serves_containers(interface->name) && !interface->has_default_route)
        return REACH_CONTAINERS;
    if (ip_is_loopback(&address->address))
        return REACH_LOOPBACK;
    if (interface->is_usb && !interface->has_default_route)
        return REACH_BMC;
    if (interface->is_tunnel)
        return REACH_TUNNEL;
    return ip_is_link_local(&address->address) ? REACH_ONE_LINK : REACH_NETWORK;
}

static bool is_uplink(const struct net_interface *interface)
{
    const struct subnet *address = reach_address(interface);
    return !interface->loopback && address->bits >= 126 && address->bits < 128;
}

/* An address on lo is the node's own if nothing else is more than an uplink. Beside an ordinary
 * subnet it is a service's, which other nodes may have too. */
enum reach reach_of(const struct topology *topology, const struct net_interface *interface)
{
    bool has_subnet = false, has_host_address = false;
    enum reach reach = reach_alone(interface);
    for (unsigned i = 0; reach == REACH_NETWORK && i < topology->interface_count; i++) {
        const struct net_interface *other = &topology->interfaces[i];
        if (!other->up || reach_alone(other) != REACH_NETWORK)
            continue;
        has_host_address |= other->loopback;
        has_subnet |= !other->loopback && !is_uplink(other);
    }
    if (reach == REACH_NETWORK && interface->loopback && has_subnet)
        return REACH_LOOPBACK;
    return reach == REACH_NETWORK && has_host_address && !has_subnet && is_uplink(interface)
               ? REACH_ROUTER
               : reach;
}

const char *reach_explain(enum reach reach)
{
    switch (reach) {
    case REACH_CONTAINERS:
        return "it serves containers";
    case REACH_LOOPBACK:
        return "loopback cannot reach other nodes";
    case REACH_BMC:
        return "it is a USB device, such as the link to a BMC";
    case REACH_TUNNEL:
        return "it is a VPN or a tunnel";
    case REACH_ONE_LINK:
        return "its address is link-local";
    default:
        return "it is an uplink, and the node is routed to at its address on lo";
    }
}

struct ip_address reach_own_address(const struct topology *topology)
{
    struct ip_address best;
    int best_score = 0;
    ip_parse("127.0.0.1", &best);
    for (unsigned i = 0; i < topology->interface_count; i++) {
        const struct net_interface *interface = &topology->interfaces[i];
        enum reach reach = reach_of(topology, interface);
        if (reach <= REACH_BMC)
            continue;
        const struct ip_address *ip = &reach_address(interface)->address;
        int score =
            8 * (int)reach + 4 * interface->has_default_route + 2 * interface->up + ip_is_v4(ip);
        if (score > best_score) {
            best_score = score;
            best = *ip;
        }
    }
    return best;
}
