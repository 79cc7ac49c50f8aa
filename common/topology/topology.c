#include "common/topology/topology.h"

#include <stdlib.h>
#include <string.h>

#include "common/topology/read.h"
#include "common/topology/sysfs.h"

static int compare_ports(const void *left, const void *right)
{
    const struct rdma_port *a = left, *b = right;
    int order = pci_compare(&a->pci, &b->pci);
    return order ? order : strverscmp(a->name, b->name);
}

static int compare_interfaces(const void *left, const void *right)
{
    const struct net_interface *a = left, *b = right;
    int order = pci_compare(&a->pci, &b->pci);
    return order ? order : strverscmp(a->name, b->name);
}

bool topology_read(struct topology *topology, const char *root)
{
    const char *directory = root ? root : SYSFS_ROOT;
    *topology = (struct topology){0};
    if (!read_rdma_ports(topology, directory, true) ||
        !read_interfaces(topology, directory, strcmp(directory, SYSFS_ROOT) == 0)) {
        topology_free(topology);
        return false;
    }
    if (topology->port_count)
        qsort(topology->ports, topology->port_count, sizeof *topology->ports, compare_ports);
    if (topology->interface_count)
        qsort(topology->interfaces, topology->interface_count, sizeof *topology->interfaces,
              compare_interfaces);
    mark_nvswitch_ports(topology, directory);
    for (unsigned i = 0; i < topology->port_count; i++)
        topology_place_gids(topology, &topology->ports[i], &topology->ports[i].gids);
    return true;
}

bool topology_read_interfaces(struct topology *topology)
{
    *topology = (struct topology){0};
    return read_interfaces(topology, SYSFS_ROOT, true);
}

void topology_remember_marks(void)
{
    struct topology topology = {0};
    if (read_rdma_ports(&topology, SYSFS_ROOT, false) && topology.port_count) {
        qsort(topology.ports, topology.port_count, sizeof *topology.ports, compare_ports);
        mark_nvswitch_ports(&topology, SYSFS_ROOT);
        remember_nvswitch_ports(&topology);
    }
    topology_free(&topology);
}

void topology_free(struct topology *topology)
{
    free(topology->ports);
    free(topology->interfaces);
    *topology = (struct topology){0};
}

static const struct subnet *find_address(const struct net_interface *interface,
                                         const struct ip_address *ip)
{
    for (unsigned i = 0; i < interface->address_count; i++)
        if (memcmp(&interface->addresses[i].address, ip, sizeof *ip) == 0)
            return &interface->addresses[i];
    return NULL;
}

bool topology_has_address(const struct topology *topology, const struct ip_address *ip)
{
    for (unsigned i = 0; i < topology->interface_count; i++)
        if (find_address(&topology->interfaces[i], ip))
            return true;
    return false;
}

struct subnet topology_subnet_of(const struct topology *topology, const struct ip_address *ip)
{
    for (unsigned i = 0; i < topology->interface_count; i++) {
        const struct subnet *found = find_address(&topology->interfaces[i], ip);
        if (found)
            return *found;
    }
    return (struct subnet){*ip, 128};
}

static bool is_in_this_namespace(const struct topology *topology, const struct gid_entry *entry)
{
    if (!entry->interface[0])
        return true;
    const struct net_interface *interface = topology_interface(topology, entry->interface);
    /* A container's interface may have the same name as one here; the address tells them apart. */
    return interface && (!gid_is_routable(entry) || !interface->address_count ||
                         find_address(interface, &entry->address));
}

/* Slot 0 holds the default GID of the port's interface, or of the bond that it is part of. */
static void find_own_interface(const struct rdma_port *port, struct gid_table *table)
{
    const char *attached = port->gids.own_interface, *own = attached;
    for (unsigned i = 0; i < table->count; i++) {
        const struct gid_entry *entry = &table->entries[i];
        if (*attached && strcmp(entry->interface, attached) == 0) {
            own = attached;
            break;
        }
        if (entry->index == 0 && entry->interface[0])
            own = entry->interface;
    }
    memmove(table->own_interface, own, sizeof table->own_interface);
}

void topology_place_gids(const struct topology *topology, const struct rdma_port *port,
                         struct gid_table *table)
{
    find_own_interface(port, table);
    /* Seen from inside a container, the port's interface is absent and its own entries are right.
     */
    bool on_host = topology_interface(topology, table->own_interface) != NULL;
    for (unsigned i = 0; i < table->count; i++)
        table->entries[i].in_container =
            on_host && !is_in_this_namespace(topology, &table->entries[i]);
}
