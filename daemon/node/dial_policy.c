#include "daemon/node/dial_policy.h"

#include <netinet/in.h>
#include <string.h>

static bool address_is_allowed(const struct settings *settings, const struct ip_address *own,
                               const struct ip_address *ip)
{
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
    return memcmp(ip, own, sizeof *ip) == 0 || (!ip_is_loopback(ip) && !ip_is_link_local(ip));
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

bool dial_is_allowed(const struct settings *settings, const struct ip_address *own,
                     const struct socket_address *target, struct error *why)
{
    char text[SOCKET_TEXT_SIZE];
    const char *key = !address_is_allowed(settings, own, &target->ip) ? "allow"
                      : !port_is_allowed(settings, target->port)      ? "ports"
                                                                      : NULL;
    return !key || failed(why, ERROR_BAD_HANDLE,
                          "ferryd may not dial %s; peers.%s in its settings decides that",
                          socket_address_format(target, text), key);
}
