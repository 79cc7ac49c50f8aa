/* Open devices, each with a monitor: a thread that takes its events, follows its ports, and opens
 * it afresh after a reset. A device has one stream of events, whatever its ports. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/thread.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/fabric/verbs/objects.h"

/* Not every change of a port raises an event. */
#define QUERY_INTERVAL SECOND
#define REOPEN_INTERVAL (100 * MILLISECOND)
/* Soft-RoCE before Linux 6.5 never says that a queue pair is flushed. */
#define FLUSH_TIMEOUT (100 * MILLISECOND)

/* Only one thread at a time opens and closes fabrics. */
static struct list devices;

static void note_flushed(struct verbs_device *device, struct verbs_link *link)
{
    pthread_mutex_lock(&device->lock);
    link->flushed = true;
    pthread_mutex_unlock(&device->lock);
    pthread_cond_broadcast(&device->link_flushed);
}

void verbs_device_await_flush(struct verbs_device *device, const struct verbs_link *link)
{
    uint64_t until = clock_now() + FLUSH_TIMEOUT;
    pthread_mutex_lock(&device->lock);
    while (!link->flushed && cond_wait_until(&device->link_flushed, &device->lock, until))
        continue;
    pthread_mutex_unlock(&device->lock);
}

/* True if the ports need another look. */
static bool take_event(struct verbs_device *device, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        note_flushed(device, event->element.qp->qp_context);
        return false;
    case IBV_EVENT_COMM_EST:
        return false;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        return true;
    /* A queue that has failed serves many links, and says nothing to their worker. */
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        device->context->dead = true;
        break;
    default:
        break;
    }
    /* A queue pair's own error reaches its worker, or the peer's, as a completion. */
    log_write(device->context->dead ? LOG_ERR : LOG_WARNING,
              &(struct log_fields){.nic = device->name}, "%s reports: %s", device->name,
              ibv_event_type_str(event->event_type));
    return true;
}

static bool take_events(struct verbs_device *device)
{
    struct ibv_async_event event;
    bool news = false;
    while (!device->context->dead && ibv_get_async_event(device->context->verbs, &event) == 0) {
        news |= take_event(device, &event);
        ibv_ack_async_event(&event);
    }
    return news;
}

static void update_ports(struct verbs_device *device, bool had_event)
{
    pthread_mutex_lock(&device->ports_lock);
    LIST_EACH (struct verbs_port, port, &device->ports, in_device) {
        port->tables_changed |= had_event;
        verbs_path_update(port, device->context);
    }
    pthread_mutex_unlock(&device->ports_lock);
}

static bool reopen(struct verbs_device *device)
{
    struct error why;
    struct device_context *old = device->context;
    struct device_context *new = verbs_context_open(device->name, old->attributes.node_guid, &why);
    if (!new)
        return false;
    pthread_mutex_lock(&device->lock);
    device->context = new;
    pthread_mutex_unlock(&device->lock);
    verbs_context_release(old);
    log_write(LOG_INFO, &(struct log_fields){.nic = device->name}, "%s has been opened afresh",
              device->name);
    return true;
}

/* False once the device is closing. */
static bool wait_for_events(struct verbs_device *device, uint64_t until)
{
    struct device_context *context = device->context;
    struct pollfd fds[] = {{device->stop_fd, POLLIN, 0},
                           {context->dead ? -1 : context->verbs->async_fd, POLLIN, 0}};
    uint64_t now = clock_now();
    poll(fds, COUNT_OF(fds), until > now ? (int)((until - now) / MILLISECOND) + 1 : 0);
    /* The kernel hangs up when the driver goes. */
    if (fds[1].revents & ~POLLIN)
        context->dead = true;
    return !fds[0].revents;
}

static void *monitor(void *argument)
{
    struct verbs_device *device = argument;
    pthread_setname_np(pthread_self(), "ferry-nic");
    for (uint64_t due = clock_now() + QUERY_INTERVAL; wait_for_events(device, due);) {
        bool had_event = take_events(device);
        if (!had_event && !device->context->dead && clock_now() < due)
            continue;
        /* The ports are shown as down first, so that their links are given up. */
        bool was_dead = device->context->dead;
        update_ports(device, had_event);
        if (was_dead && reopen(device))
            update_ports(device, true);
        due = clock_now() + (device->context->dead ? REOPEN_INTERVAL : QUERY_INTERVAL);
    }
    return NULL;
}

static void free_device(struct verbs_device *device)
{
    if (list_is_empty(&devices))
        verbs_commands_stop();
    if (device->context)
        verbs_context_release(device->context);
    close(device->stop_fd);
    free(device);
}

static struct verbs_device *open_device(const char *name, struct error *why)
{
    struct verbs_device *device = NEW(struct verbs_device);
    *device = (struct verbs_device){.stop_fd = eventfd(0, EFD_CLOEXEC),
                                    .ports_lock = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    cond_init_monotonic(&device->link_flushed);
    snprintf(device->name, sizeof device->name, "%s", name);
    if ((device->context = verbs_context_open(name, 0, why)) && verbs_commands_start(why)) {
        int error =
            device->stop_fd < 0 ? EMFILE : pthread_create(&device->monitor, NULL, monitor, device);
        if (!error) {
            list_append(&devices, &device->in_devices);
            return device;
        }
        error_set(why, ERROR_NIC, "cannot start its monitor: %s", strerror(error));
    }
    free_device(device);
    return NULL;
}

bool verbs_device_join(struct verbs_port *port, const char *device, struct error *why)
{
    LIST_EACH (struct verbs_device, known, &devices, in_devices) {
        if (strcmp(known->name, device) == 0)
            port->device = known;
    }
    if (!port->device && !(port->device = open_device(device, why)))
        return false;
    pthread_mutex_lock(&port->device->ports_lock);
    struct device_context *context = verbs_context_take(port->device);
    list_append(&port->device->ports, &port->in_device);
    verbs_path_update(port, context);
    verbs_context_release(context);
    pthread_mutex_unlock(&port->device->ports_lock);
    return true;
}

void verbs_device_leave(struct verbs_port *port)
{
    struct verbs_device *device = port->device;
    if (!device)
        return;
    verbs_commands_wait();
    pthread_mutex_lock(&device->ports_lock);
    list_remove(&port->in_device);
    bool was_last = list_is_empty(&device->ports);
    pthread_mutex_unlock(&device->ports_lock);
    if (!was_last)
        return;
    eventfd_write(device->stop_fd, 1);
    pthread_join(device->monitor, NULL);
    list_remove(&device->in_devices);
    free_device(device);
}
