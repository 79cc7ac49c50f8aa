#include "daemon/server/own_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

static void find_default_interface(char name[IF_NAMESIZE])
{
    char line[256], destination[9];
    FILE *routes = fopen("/proc/net/route", "re");
    bool found = false;
    while (routes && !found && fgets(line, sizeof line, routes))
        found = sscanf(line, "%15s %8s", name, destination) == 2 &&
                strcmp(destination, "00000000") == 0;
    if (routes)
        fclose(routes);
    if (!found)
        *name = '\0';
}

struct ip_address own_address(bool only_v4)
{
    char routed[IF_NAMESIZE];
    struct ifaddrs *all = NULL;
    struct ip_address best;
    int best_score = -1;
    ip_parse("127.0.0.1", &best);
    find_default_interface(routed);
    getifaddrs(&all);
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        struct socket_address address;
        if (!at->ifa_addr || !(at->ifa_flags & IFF_UP) ||
            !socket_address_from_system(at->ifa_addr, &address) || ip_is_loopback(&address.ip) ||
            ip_is_link_local(&address.ip) || (only_v4 && !ip_is_v4(&address.ip)))
            continue;
        int score = 4 * (strcmp(at->ifa_name, routed) == 0) + 2 * !!(at->ifa_flags & IFF_RUNNING) +
                    ip_is_v4(&address.ip);
        if (score > best_score) {
            best_score = score;
            best = address.ip;
        }
    }
    freeifaddrs(all);
    return best;
}
