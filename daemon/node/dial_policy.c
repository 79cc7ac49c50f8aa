#include "daemon/node/dial_policy.h"

#include <netinet/in.h>
#include <string.h>

/* Two nodes on one cable give themselves such addresses. Clouds keep their services at 169.254.169
 * and 169.254.170. */
static bool is_on_own_cable(const struct node *node, const struct ip_address *ip)
{
    bool has_one = ip_is_v4(&node->address.ip) && ip_is_link_local(&node->address.ip);
    for (unsigned i = 0; i < node->nic_count; i++)
        has_one |= ip_is_link_local(&node->nics[i].info.subnet.address) &&
                   subnet_contains(&node->nics[i].info.subnet, ip);
    return has_one && ip_is_v4(ip) && ip->bytes[14] != 169 && ip->bytes[14] != 170;
}

static bool address_is_allowed(const struct node *node, const struct ip_address *ip)
{
    const struct settings *settings = &node->settings;
    const struct subnet_list *allow = &settings->peers.allow;
    if (ip_is_unspecified(ip) || ip_is_multicast(ip))
        return false;
    for (unsigned i = 0; i < allow->count; i++)
        if (subnet_contains(&allow->subnets[i], ip))
            return true;
    if (allow->count)
        return false;
    if (ip_is_loopback(&settings->peers.listen.ip))
        return ip_is_loopback(ip);
    return memcmp(ip, &node->address.ip, sizeof *ip) == 0 ||
           (ip_is_link_local(ip) ? is_on_own_cable(node, ip) : !ip_is_loopback(ip));
}

static bool port_is_allowed(const struct settings *settings, uint16_t port)
{
    const struct socket_address *listen = &settings->peers.listen;
    if (settings->peers.ports.last)
        return port >= settings->peers.ports.first && port <= settings->peers.ports.last;
    if (!listen->port || ip_is_loopback(&listen->ip))
        return port >= IPPORT_RESERVED;
    return port == listen->port;
}

bool dial_is_allowed(const struct node *node, const struct socket_address *target,
                     struct error *why)
{
    char text[SOCKET_TEXT_SIZE];
    const char *key = !address_is_allowed(node, &target->ip)            ? "allow"
                      : !port_is_allowed(&node->settings, target->port) ? "ports"
                                                                        : NULL;
    return !key || failed(why, ERROR_BAD_HANDLE,
                          "ferryd may not dial %s; peers.%s in its settings decides that",
                          socket_address_format(target, text), key);
}
