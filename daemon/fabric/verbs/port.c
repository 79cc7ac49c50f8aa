/* A port as a fabric, and keeping its address up to date. */
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"
#include "daemon/fabric/verbs/verbs.h"

enum {
    WRITE_MAX = 1 << 30
};

struct verbs_path verbs_port_path(struct verbs_port *port)
{
    pthread_mutex_lock(&port->lock);
    struct verbs_path path = port->path;
    pthread_mutex_unlock(&port->lock);
    return path;
}

bool verbs_cannot_create(struct verbs_port *port, const char *what, struct reason *why)
{
    int error = errno;
    reason_set(why, "%s: cannot create %s: %s", port->name, what, strerror(error));
    if (error == ENOMEM || error == ENOSPC || error == EAGAIN || error == EINVAL) {
        reason_set(why, "%s; the NIC's resources or ferryd's locked memory may have run out",
                   why->text);
        ledger_explain(&port->device->queue_pairs, why);
    }
    return false;
}

static enum gid_type type_of(const struct ibv_gid_entry *entry)
{
    return entry->gid_type == IBV_GID_TYPE_ROCE_V2   ? GID_TYPE_ROCE_V2
           : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? GID_TYPE_ROCE_V1
                                                     : GID_TYPE_INFINIBAND;
}

static void read_gids(const struct verbs_port *port, int slots, struct gid_table *table)
{
    size_t most = (size_t)slots * port->device->attributes.phys_port_cnt;
    struct ibv_gid_entry *entries = alloc_zeroed(most, sizeof *entries);
    ssize_t count = ibv_query_gid_table(port->device->context, entries, most, 0);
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
                                          struct subnet *subnet)
{
    struct topology topology;
    if (!gid_choose(table, &port->gid_subnet) || !topology_read(&topology, port->sysfs_copy))
        return NULL;
    for (unsigned i = 0; i < topology.port_count; i++)
        if (strcmp(topology.ports[i].name, port->name) == 0)
            topology_place_gids(&topology, &topology.ports[i], table);
    const struct gid_entry *chosen = gid_choose(table, &port->gid_subnet);
    if (chosen)
        *subnet = topology_subnet_of(&topology, &chosen->address);
    topology_free(&topology);
    return chosen;
}

/* RoCE's slots move, so a GID is followed by its address. On InfiniBand it is the subnet manager
 * that may change the address. */
static bool follow_gid(struct verbs_port *port, int slots, struct gid_entry *gid,
                       struct subnet *subnet)
{
    struct gid_table *table = NEW(struct gid_table);
    read_gids(port, slots, table);
    if (port->used && gid_is_routable(gid))
        port->choosing = false;
    const struct gid_entry *found =
        port->choosing ? choose_gid(port, table, subnet) : gid_find_again(table, gid);
    if (!found && port->kind == NIC_INFINIBAND)
        found = gid_choose(table, NULL);
    if (found)
        *gid = *found;
    free(table);
    return found;
}

static bool follow_pkey(const struct verbs_port *port, unsigned slots, struct verbs_path *path)
{
    if (port->kind != NIC_INFINIBAND)
        return true;
    struct pkey_table table = {.count = slots < PKEY_TABLE_MAX ? slots : PKEY_TABLE_MAX};
    for (unsigned slot = 0; slot < table.count; slot++) {
        __be16 key;
        if (ibv_query_pkey(port->device->context, port->number, (int)slot, &key) == 0)
            table.keys[slot] = be16toh(key);
    }
    int slot = pkey_find(&table, path->pkey);
    if (slot >= 0) {
        path->pkey_index = slot;
        path->pkey = table.keys[slot];
    }
    return slot >= 0;
}

static void take_attributes(struct verbs_path *path, const struct ibv_port_attr *attributes)
{
    path->up = attributes->state == IBV_PORT_ACTIVE || attributes->state == IBV_PORT_ACTIVE_DEFER;
    if (!path->up)
        return;
    path->lid = attributes->lid;
    path->mtu = attributes->active_mtu;
    path->needs_grh = attributes->flags & IBV_QPF_GRH_REQUIRED;
}

/* Both fields are bit masks. 0 if either is unknown. */
static unsigned speed_of(const struct ibv_port_attr *attributes)
{
    static const unsigned lanes[] = {0, 1, 4, 8, 12, 2, 0, 0, 0};
    static const unsigned lane_mbps[] = {0, 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    return lanes[ffs(attributes->active_width)] * lane_mbps[ffs(attributes->active_speed)];
}

static bool makes_links_stale(const struct verbs_path *old, const struct verbs_path *new)
{
    return old->gid.index != new->gid.index || old->lid != new->lid || old->mtu > new->mtu ||
           old->pkey_index != new->pkey_index ||
           memcmp(&old->gid.address, &new->gid.address, sizeof old->gid.address) != 0;
}

static void read_path(struct verbs_port *port, struct verbs_path *path, struct nic_info *info)
{
    struct ibv_port_attr attributes;
    if (port->device->failed || ibv_query_port(port->device->context, port->number, &attributes)) {
        path->up = false;
        return;
    }
    take_attributes(path, &attributes);
    if (path->up && port->tables_changed) {
        path->up = follow_gid(port, attributes.gid_tbl_len, &path->gid, &info->subnet) &&
                   follow_pkey(port, attributes.pkey_tbl_len, path);
        port->tables_changed = !path->up;
    }
    /* Discovery's figure stands until the speed changes: it knows speeds that these fields lack. */
    unsigned speed = speed_of(&attributes);
    if (path->up && speed && speed != port->last_speed)
        info->speed_mbps = port->last_speed = speed;
}

static bool refresh(struct fabric *base, struct nic_info *info)
{
    struct verbs_port *port = VERBS_PORT(base);
    struct verbs_path path = port->path;
    verbs_device_read_events(port->device);
    read_path(port, &path, info);
    bool stale = makes_links_stale(&port->path, &path);
    path.generation += stale;
    pthread_mutex_lock(&port->lock);
    port->path = path;
    pthread_mutex_unlock(&port->lock);

    info->up = path.up;
    info->gid_index = path.gid.index;
    info->subnet.address = path.gid.address;
    return stale;
}

static void close_port(struct fabric *base)
{
    verbs_device_leave(VERBS_PORT(base));
    free(VERBS_PORT(base));
}

/* A closed link leaves nothing behind. */
static void endpoint_cancel(struct fabric_endpoint *endpoint)
{
    (void)endpoint;
}

static const struct fabric_ops ops = {
    .refresh = refresh,
    .close = close_port,
    .domain_open = verbs_domain_open,
    .domain_close = verbs_domain_close,
    .mr_open = verbs_mr_open,
    .mr_close = verbs_mr_close,
    .queue_open = verbs_queue_open,
    .queue_close = verbs_queue_close,
    .submit = verbs_submit,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .endpoint_open = verbs_endpoint_open,
    .endpoint_cancel = endpoint_cancel,
    .endpoint_close = verbs_endpoint_close,
    .link_open = verbs_link_open,
    .link_connect = verbs_link_connect,
    .link_close = verbs_link_close,
    .send = verbs_send,
    .write = verbs_write,
    .flush = verbs_flush,
};

static bool start_port(struct verbs_port *port, struct reason *why)
{
    struct ibv_port_attr attributes;
    int error = ibv_query_port(port->device->context, port->number, &attributes);
    if (error)
        return refuse(why, "cannot query the port: %s", strerror(error));
    take_attributes(&port->path, &attributes);
    port->path.up &= !port->tables_changed;
    port->last_speed = speed_of(&attributes);
    port->base.event_fd = port->device->context->async_fd;
    port->base.traits = (struct fabric_traits){
        .backend = "verbs",
        .order = ORDER_LL128,
        .max_write = attributes.max_msg_sz < WRITE_MAX ? attributes.max_msg_sz : WRITE_MAX,
    };
    return true;
}

struct fabric *verbs_open(const struct nic_candidate *nic, const struct nic_options *options,
                          const char *sysfs_copy, struct reason *why)
{
    struct verbs_port *port = NEW(struct verbs_port);
    *port = (struct verbs_port){
        .base.ops = &ops,
        .number = (uint8_t)nic->info.port,
        .kind = nic->info.kind,
        .service_level = (uint8_t)options->service_level,
        .traffic_class = (uint8_t)options->traffic_class,
        .retry_count = (uint8_t)options->retry_count,
        .ack_timeout = (uint8_t)options->ack_timeout,
        .relaxed_ordering = options->relaxed_ordering,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .gid_subnet = options->gid_subnet,
        .sysfs_copy = sysfs_copy,
        .tables_changed = nic->awaited,
        .choosing = nic->info.kind == NIC_ROCE && (nic->awaited || !gid_is_routable(nic->gid)),
        .path = {.gid = nic->gid ? *nic->gid : (struct gid_entry){.index = -1},
                 .pkey_index = nic->pkey_index},
    };
    snprintf(port->name, sizeof port->name, "%s", nic->info.name);
    if (port->kind == NIC_INFINIBAND)
        port->path.pkey = nic->awaited ? options->pkey : nic->port->pkeys.keys[nic->pkey_index];
    if (verbs_device_join(port, nic->info.device, why) && start_port(port, why))
        return &port->base;
    close_port(&port->base);
    return NULL;
}
