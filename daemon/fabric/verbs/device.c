/* Open devices and their events. A device has one stream of events, whatever its ports. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/fabric/verbs/objects.h"

static struct list devices;

bool verbs_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

static struct ibv_context *open_context(const char *name, struct reason *why)
{
    struct ibv_context *context = NULL;
    struct ibv_device **list = ibv_get_device_list(NULL);
    reason_set(why, "libibverbs has no driver for it; install ibverbs-providers, or its vendor's");
    for (struct ibv_device **at = list; at && *at; at++) {
        if (strcmp(ibv_get_device_name(*at), name) != 0)
            continue;
        context = ibv_open_device(*at);
        reason_set(why, "libibverbs cannot open it: %s", strerror(errno));
        break;
    }
    if (list)
        ibv_free_device_list(list);
    return context;
}

static struct verbs_device *open_device(const char *name, struct reason *why)
{
    struct reason failure;
    struct ibv_context *context = open_context(name, &failure);
    if (!context) {
        *why = failure;
        return NULL;
    }
    struct verbs_device *device = NEW(struct verbs_device);
    device->context = context;
    int error = ibv_query_device(context, &device->attributes);
    if (error || !verbs_set_nonblocking(context->async_fd))
        reason_set(why, "cannot query the device: %s", strerror(error ?: errno));
    else if (device->attributes.max_srq_wr < VERBS_RECEIVES)
        reason_set(why, "it has no shared receive queues; set nics.backend to libfabric");
    else {
        list_append(&devices, &device->in_devices);
        return device;
    }
    ibv_close_device(context);
    free(device);
    return NULL;
}

bool verbs_device_join(struct verbs_port *port, const char *device, struct reason *why)
{
    LIST_EACH (struct verbs_device, known, &devices, in_devices) {
        if (strcmp(ibv_get_device_name(known->context->device), device) == 0)
            port->device = known;
    }
    if (!port->device)
        port->device = open_device(device, why);
    if (port->device)
        list_append(&port->device->ports, &port->in_device);
    return port->device;
}

void verbs_device_leave(struct verbs_port *port)
{
    struct verbs_device *device = port->device;
    list_remove(&port->in_device);
    if (!device || !list_is_empty(&device->ports))
        return;
    list_remove(&device->in_devices);
    ibv_close_device(device->context);
    free(device);
}

static void take_event(struct verbs_device *device, const struct ibv_async_event *event)
{
    const char *name = ibv_get_device_name(device->context->device);
    switch (event->event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        LIST_EACH (struct verbs_port, port, &device->ports, in_device)
            port->tables_changed |= port->number == event->element.port_num;
        break;
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        break;
    default:
        /* A queue pair's own error reaches its worker, or the peer's, as a completion. */
        device->failed |= event->event_type == IBV_EVENT_DEVICE_FATAL;
        log_write(device->failed ? LOG_ERR : LOG_WARNING, &(struct log_fields){.nic = name},
                  "%s reports: %s", name, ibv_event_type_str(event->event_type));
    }
}

void verbs_device_read_events(struct verbs_device *device)
{
    struct ibv_async_event event;
    while (ibv_get_async_event(device->context, &event) == 0) {
        take_event(device, &event);
        ibv_ack_async_event(&event);
    }
}
