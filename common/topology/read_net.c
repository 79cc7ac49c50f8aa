#include <ifaddrs.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/address.h"
#include "common/topology/read.h"
#include "common/topology/sysfs.h"

const struct net_interface *topology_interface(const struct topology *topology, const char *name)
{
    for (unsigned i = 0; i < topology->interface_count; i++)
        if (strcmp(topology->interfaces[i].name, name) == 0)
            return &topology->interfaces[i];
    return NULL;
}

static struct net_interface *find_interface(struct topology *topology, const char *name)
{
    return (struct net_interface *)topology_interface(topology, name);
}

/* ZeroTier's passes for Ethernet. */
static bool is_tunnel(const char *directory, const char *name, long flags)
{
    long type = sysfs_number(directory, "type", ARPHRD_ETHER);
    return flags & IFF_POINTOPOINT || sysfs_exists(directory, "tun_flags") ||
           strncmp(name, "zt", 2) == 0 ||
           (type != ARPHRD_ETHER && type != ARPHRD_INFINIBAND && type != ARPHRD_LOOPBACK);
}

static bool is_usb(const char *directory)
{
    char kind[32];
    return sysfs_uevent(sysfs_path((char[PATH_MAX]){0}, "%s/device", directory), "DEVTYPE", kind,
                        sizeof kind) &&
           strcmp(kind, "usb_interface") == 0;
}

static struct net_interface *add_interface(struct topology *topology, const char *root,
                                           const char *name)
{
    struct net_interface *interfaces =
        reallocarray(topology->interfaces, topology->interface_count + 1, sizeof *interfaces);
    if (!interfaces)
        return NULL;
    topology->interfaces = interfaces;

    char directory[PATH_MAX], state[16];
    sysfs_path(directory, "%s/class/net/%s", root, name);
    sysfs_text(directory, "operstate", state, sizeof state);
    long flags = sysfs_number(directory, "flags", IFF_UP);
    long speed = sysfs_number(directory, "speed", 0);
    struct net_interface *interface = &interfaces[topology->interface_count++];
    *interface = (struct net_interface){
        .up = flags & IFF_UP && !strstr(state, "down"),
        .loopback = flags & IFF_LOOPBACK || strcmp(name, "lo") == 0,
        .is_tunnel = is_tunnel(directory, name, flags),
        .is_usb = is_usb(directory),
        .mac = read_hex_groups(directory, "address"),
        .speed_mbps = speed > 0 && speed < INT_MAX ? (unsigned)speed : 0,
        .pci = pci_locate(root, "net", name),
    };
    snprintf(interface->name, sizeof interface->name, "%s", name);
    return interface;
}

static void add_address(struct net_interface *interface, const struct subnet *address)
{
    if (interface && interface->address_count < INTERFACE_ADDRESS_MAX)
        interface->addresses[interface->address_count++] = *address;
}

static void add_system_address(struct net_interface *interface, const struct ifaddrs *entry)
{
    struct socket_address address, mask;
    if (!entry->ifa_addr || !entry->ifa_netmask ||
        !socket_address_from_system(entry->ifa_addr, &address) ||
        !socket_address_from_system(entry->ifa_netmask, &mask))
        return;
    struct subnet subnet = {address.ip, ip_is_v4(&address.ip) ? 96 : 0};
    for (unsigned i = subnet.bits / 8; i < sizeof mask.ip.bytes; i++)
        subnet.bits += __builtin_popcount(mask.ip.bytes[i]);
    add_address(interface, &subnet);
}

/* /sys shows the network namespace that mounted it, so the kernel is asked what exists here. */
static bool read_this_machine(struct topology *topology, const char *root, struct ifaddrs *all)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        char name[IF_NAMESIZE];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
        struct net_interface *interface = find_interface(topology, name);
        if (!interface && !(interface = add_interface(topology, root, name)))
            return false;
        interface->up = entry->ifa_flags & IFF_UP && entry->ifa_flags & IFF_RUNNING;
        interface->is_tunnel |= (entry->ifa_flags & IFF_POINTOPOINT) != 0;
        add_system_address(interface, entry);
    }
    return true;
}

static void read_address_file(struct topology *topology, const char *root)
{
    char path[PATH_MAX], name[IF_NAMESIZE], text[64];
    struct subnet address;
    FILE *file = fopen(sysfs_path(path, "%s/" TOPOLOGY_ADDRESS_FILE, root), "re");
    if (!file)
        return;
    while (fscanf(file, "%15s %63s", name, text) == 2)
        if (subnet_parse(text, &address))
            add_address(find_interface(topology, name), &address);
    fclose(file);
}

/* A default route has a prefix, or a mask, of zero. */
static void read_routes(struct topology *topology, const char *path, bool is_v6, bool is_copy)
{
    char line[256], name[IF_NAMESIZE], destination[40], size[16];
    FILE *routes = fopen(path, "re");
    while (routes && fgets(line, sizeof line, routes)) {
        int fields =
            is_copy ? sscanf(line, "%15s", name) + 2
            : is_v6 ? sscanf(line, "%39s %15s %*s %*s %*s %*s %*s %*s %*s %15s", destination, size,
                             name)
                    : sscanf(line, "%15s %39s %*s %*s %*s %*s %*s %15s", name, destination, size);
        struct net_interface *interface = fields == 3 ? find_interface(topology, name) : NULL;
        /* The kernel lists its route for what is unreachable under lo. */
        if (interface && !interface->loopback && (is_copy || !size[strspn(size, "0")]))
            interface->has_default_route = true;
    }
    if (routes)
        fclose(routes);
}

bool read_interfaces(struct topology *topology, const char *root, bool this_machine)
{
    bool ok = true;
    struct ifaddrs *all;
    if (this_machine && getifaddrs(&all) == 0) {
        ok = read_this_machine(topology, root, all);
        freeifaddrs(all);
        read_routes(topology, "/proc/net/route", false, false);
        read_routes(topology, "/proc/net/ipv6_route", true, false);
        return ok;
    }
    struct sysfs_listing names = sysfs_list(root, "class/net");
    for (unsigned i = 0; ok && i < names.count; i++)
        ok = add_interface(topology, root, names.entries[i]->d_name) != NULL;
    sysfs_listing_free(&names);
    read_address_file(topology, root);
    read_routes(topology, sysfs_path((char[PATH_MAX]){0}, "%s/" TOPOLOGY_ROUTE_FILE, root), false,
                true);
    return ok;
}
