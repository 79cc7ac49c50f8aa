/* Opening a device, and telling when it has died. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"

bool verbs_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

bool verbs_cannot_create(struct verbs_port *port, const char *what, struct error *why)
{
    int error = errno;
    error_set(why, ERROR_NIC, "%s: cannot create %s: %s", port->name, what, strerror(error));
    if (error == ENOMEM || error == ENOSPC || error == EAGAIN || error == EINVAL) {
        error_reword(why, "%s; the NIC's resources or ferryd's locked memory may have run out",
                     why->text);
        ledger_explain(&port->device->queue_pairs, why);
    }
    return false;
}

/* Several devices may have one GUID, and then the name decides. */
static struct ibv_device *find_device(struct ibv_device **list, const char *name, __be64 guid)
{
    struct ibv_device *renamed = NULL;
    unsigned others = 0;
    for (; list && *list; list++) {
        if (guid && ibv_get_device_guid(*list) != guid)
            continue;
        if (strcmp(ibv_get_device_name(*list), name) == 0)
            return *list;
        renamed = *list;
        others++;
    }
    return guid && others == 1 ? renamed : NULL;
}

static struct ibv_context *open_device(const char *name, __be64 guid, struct error *why)
{
    struct ibv_device **list = ibv_get_device_list(NULL), *device = find_device(list, name, guid);
    struct ibv_context *context = device ? ibv_open_device(device) : NULL;
    if (!device)
        error_set(why, ERROR_NIC,
                  "libibverbs has no driver for it; install ibverbs-providers, or its vendor's");
    else if (!context)
        error_set(why, ERROR_NIC, "libibverbs cannot open it: %s", strerror(errno));
    if (list)
        ibv_free_device_list(list);
    return context;
}

struct device_context *verbs_context_open(const char *name, __be64 guid, struct error *why)
{
    struct ibv_context *verbs = open_device(name, guid, why);
    if (!verbs)
        return NULL;
    struct device_context *context = NEW(struct device_context);
    context->verbs = verbs;
    context->references = 1;
    int error = ibv_query_device(verbs, &context->attributes);
    if (error || !verbs_set_nonblocking(verbs->async_fd))
        error_set(why, ERROR_NIC, "cannot query the device: %s", strerror(error ?: errno));
    else if (context->attributes.max_srq_wr < VERBS_BLOCK_RECEIVES)
        error_set(why, ERROR_NIC, "it has no shared receive queues; set nics.backend to libfabric");
    else
        return context;
    verbs_context_release(context);
    return NULL;
}

struct device_context *verbs_context_take(struct verbs_device *device)
{
    pthread_mutex_lock(&device->lock);
    struct device_context *context = device->context;
    context->references++;
    pthread_mutex_unlock(&device->lock);
    return context;
}

void verbs_context_release(struct device_context *context)
{
    if (--context->references)
        return;
    ibv_close_device(context->verbs);
    free(context);
}

bool verbs_context_has_died(struct device_context *context)
{
    struct ibv_port_attr attributes;
    if (!context->dead && ibv_query_port(context->verbs, 1, &attributes) == EIO)
        context->dead = true;
    return context->dead;
}
