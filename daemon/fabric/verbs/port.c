/* A port as a fabric. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"
#include "daemon/fabric/verbs/optional.h"
#include "daemon/fabric/verbs/verbs.h"

enum {
    WRITE_MAX = 1 << 30,
    ACK_TIMEOUT_UNIT_NS = 4096,
};

static bool refresh(struct fabric *base, struct nic_info *info)
{
    struct verbs_port *port = VERBS_PORT(base);
    eventfd_t ignored;
    eventfd_read(base->event_fd, &ignored);
    struct verbs_path path = verbs_port_path(port);
    bool stale = path.generation != port->generation;
    port->generation = path.generation;

    info->up = path.up;
    info->gid_index = path.gid.index;
    info->subnet = (struct subnet){path.gid.address, path.subnet_bits};
    info->speed_mbps = path.speed_mbps;
    return stale;
}

static void close_port(struct fabric *base)
{
    verbs_device_leave(VERBS_PORT(base));
    close(base->event_fd);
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
    .probe_dmabuf = verbs_probe_dmabuf,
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
    .write_board = verbs_write_board,
    .flush = verbs_flush,
};

/* A timeout of 0 is infinite. */
static uint64_t retry_time(const struct nic_options *options)
{
    uint64_t each = (uint64_t)ACK_TIMEOUT_UNIT_NS << options->ack_timeout;
    return options->ack_timeout ? each * (options->retry_count + 1) : NEVER;
}

static bool describe(struct verbs_port *port, const struct nic_options *options, struct error *why)
{
    struct fabric_traits *traits = &port->base.traits;
    struct device_context *context = verbs_context_take(port->device);
    struct ibv_port_attr attributes = {0};
    int error = ibv_query_port(context->verbs, port->number, &attributes);
    *traits = (struct fabric_traits){
        .backend = "verbs",
        .order = ORDER_LL128,
        .settles_later = true,
        .tells_lengths = true,
        .has_boards = true,
        .max_write = attributes.max_msg_sz < WRITE_MAX ? attributes.max_msg_sz : WRITE_MAX,
        .retry_time = retry_time(options),
    };
    if (options->data_direct)
        verbs_find_data_direct(context->verbs, traits->data_direct_path,
                               sizeof traits->data_direct_path);
    verbs_context_release(context);
    port->generation = verbs_port_path(port).generation;
    return !error || failed(why, ERROR_NIC, "cannot query the port: %s", strerror(error));
}

struct fabric *verbs_open(const struct nic_candidate *nic, const struct nic_options *options,
                          const char *sysfs_copy, struct error *why)
{
    bool is_infiniband = nic->info.kind == NIC_INFINIBAND;
    struct verbs_port *port = NEW(struct verbs_port);
    *port = (struct verbs_port){
        .base = {.ops = &ops, .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)},
        .number = (uint8_t)nic->info.port,
        .kind = nic->info.kind,
        .service_level = (uint8_t)options->service_level,
        .traffic_class = (uint8_t)options->traffic_class,
        .retry_count = (uint8_t)options->retry_count,
        .ack_timeout = (uint8_t)options->ack_timeout,
        .relaxed_ordering = options->relaxed_ordering,
        .adaptive_routing = options->adaptive_routing == ADAPTIVE_ROUTING_AUTO
                                ? is_infiniband
                                : options->adaptive_routing == ADAPTIVE_ROUTING_ON,
        .ece = options->ece,
        .gid_subnet = options->gid_subnet,
        .sysfs_copy = sysfs_copy,
        .tables_changed = nic->awaited,
        .choosing = !is_infiniband && (nic->awaited || !gid_is_routable(nic->gid)),
        .path = {.gid = nic->gid ? *nic->gid : (struct gid_entry){.index = -1},
                 .subnet_bits = nic->info.subnet.bits,
                 .speed_mbps = nic->info.speed_mbps,
                 .pkey_index = nic->pkey_index},
    };
    snprintf(port->name, sizeof port->name, "%s", nic->info.name);
    if (is_infiniband)
        port->path.pkey = nic->awaited ? options->pkey : nic->port->pkeys.keys[nic->pkey_index];
    if (port->base.event_fd < 0)
        error_set(why, ERROR_NIC, "cannot create an eventfd: %s", strerror(errno));
    else if (verbs_device_join(port, nic->info.device, why) && describe(port, options, why))
        return &port->base;
    close_port(&port->base);
    return NULL;
}
