/* Keeping a port's state, address and speed up to date. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/topology/topology.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"
#include "daemon/fabric/verbs/optional.h"

struct verbs_path verbs_port_path(struct verbs_port *port)
{
    pthread_mutex_lock(&port->device->lock);
    struct verbs_path path = port->path;
    pthread_mutex_unlock(&port->device->lock);
    return path;
}

static enum gid_type type_of(const struct ibv_gid_entry *entry)
{
    return entry->gid_type == IBV_GID_TYPE_ROCE_V2   ? GID_TYPE_ROCE_V2
           : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? GID_TYPE_ROCE_V1
                                                     : GID_TYPE_INFINIBAND;
}

static void read_gids(const struct verbs_port *port, const struct device_context *context,
                      int slots, struct gid_table *table)
{
    size_t most = (size_t)slots * context->attributes.phys_port_cnt;
    struct ibv_gid_entry *entries = alloc_zeroed(most, sizeof *entries);
    ssize_t count = ibv_query_gid_table(context->verbs, entries, most, 0);
    for (ssize_t i = 0; i < count; i++) {
        if (entries[i].port_num != port->number)
            continue;
        struct gid_entry entry = {.index = (int)entries[i].gid_index, .type = type_of(&entries[i])};
        memcpy(entry.address.bytes, entries[i].gid.raw, sizeof entry.address.bytes);
        if_indextoname(entries[i].ndev_ifindex, entry.interface);
        gid_table_add(table, &entry);
    }
    free(entries);
}

/* Chooses as discovery would now. */
static const struct gid_entry *choose_gid(const struct verbs_port *port, struct gid_table *table,
                                          uint8_t *subnet_bits)
{
    struct topology topology;
    if (!gid_choose(table, &port->gid_subnet) || !topology_read(&topology, port->sysfs_copy))
        return NULL;
    for (unsigned i = 0; i < topology.port_count; i++)
        if (strcmp(topology.ports[i].name, port->name) == 0)
            topology_place_gids(&topology, &topology.ports[i], table);
    const struct gid_entry *chosen = gid_choose(table, &port->gid_subnet);
    if (chosen)
        *subnet_bits = topology_subnet_of(&topology, &chosen->address).bits;
    topology_free(&topology);
    return chosen;
}

/* RoCE's slots move, so a GID is followed by its address. On InfiniBand it is the subnet manager
 * that may change the address, or add a routable one. */
static bool follow_gid(struct verbs_port *port, const struct device_context *context, int slots,
                       struct verbs_path *path)
{
    struct gid_table *table = NEW(struct gid_table);
    read_gids(port, context, slots, table);
    if (port->used && gid_is_routable(&path->gid))
        port->choosing = false;
    const struct gid_entry *found;
    if (port->kind == NIC_INFINIBAND)
        found = gid_choose(table, &port->gid_subnet) ?: gid_choose(table, NULL);
    else if (port->choosing)
        found = choose_gid(port, table, &path->subnet_bits);
    else
        found = gid_find_again(table, &path->gid);
    if (found)
        path->gid = *found;
    free(table);
    return found;
}

static bool follow_pkey(const struct verbs_port *port, const struct device_context *context,
                        unsigned slots, struct verbs_path *path)
{
    if (port->kind != NIC_INFINIBAND)
        return true;
    struct pkey_table table = {.count = slots < PKEY_TABLE_MAX ? slots : PKEY_TABLE_MAX};
    for (unsigned slot = 0; slot < table.count; slot++) {
        __be16 key;
        if (ibv_query_pkey(context->verbs, port->number, (int)slot, &key) == 0)
            table.keys[slot] = be16toh(key);
    }
    int slot = pkey_find(&table, path->pkey);
    if (slot >= 0) {
        path->pkey_index = slot;
        path->pkey = table.keys[slot];
    }
    return slot >= 0;
}

/* Not from the port's attributes, whose speed stops at NDR. 0 if it is unknown. */
static unsigned read_speed(const struct verbs_port *port, const struct device_context *context)
{
    return verbs_effective_speed_mbps(context->verbs, port->number)
               ?: topology_port_speed(port->sysfs_copy, ibv_get_device_name(context->verbs->device),
                                      port->number);
}

static void read_path(struct verbs_port *port, struct device_context *context,
                      struct verbs_path *path)
{
    struct ibv_port_attr attributes;
    if (context->dead || ibv_query_port(context->verbs, port->number, &attributes)) {
        /* Links do not outlast a reset, however soon the port is back. */
        path->generation += verbs_context_has_died(context) && path->up;
        path->up = false;
        return;
    }
    path->up = attributes.state == IBV_PORT_ACTIVE || attributes.state == IBV_PORT_ACTIVE_DEFER;
    if (!path->up) {
        port->tables_changed = true;
        return;
    }
    path->lid = attributes.lid;
    path->mtu = attributes.active_mtu;
    path->needs_grh = attributes.flags & IBV_QPF_GRH_REQUIRED;
    path->speed_mbps = read_speed(port, context) ?: path->speed_mbps;
    if (port->tables_changed) {
        path->up = follow_gid(port, context, attributes.gid_tbl_len, path) &&
                   follow_pkey(port, context, attributes.pkey_tbl_len, path);
        port->tables_changed = !path->up;
    }
}

static bool makes_links_stale(const struct verbs_path *old, const struct verbs_path *new)
{
    return old->gid.index != new->gid.index || old->lid != new->lid || old->mtu > new->mtu ||
           old->pkey_index != new->pkey_index ||
           memcmp(&old->gid.address, &new->gid.address, sizeof old->gid.address) != 0;
}

void verbs_path_update(struct verbs_port *port, struct device_context *context)
{
    struct verbs_path old = port->path, new = old;
    read_path(port, context, &new);
    new.generation += makes_links_stale(&old, &new);
    pthread_mutex_lock(&port->device->lock);
    port->path = new;
    pthread_mutex_unlock(&port->device->lock);
    if (new.up != old.up || new.generation != old.generation || new.speed_mbps != old.speed_mbps)
        eventfd_write(port->base.event_fd, 1);
}
