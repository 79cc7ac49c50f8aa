/* Finding, opening and closing devices. */
#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/nic/verbs/library.h"

const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *directory, const char *name, char *text, size_t size);

static struct list devices;
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;

static struct ibv_device *device_for(unsigned node, const struct device_entry *entry)
{
    LIST_EACH (struct device, known, &devices, in_all)
        if (known->node == node && known->entry.guid == entry->guid &&
            strcmp(known->entry.name, entry->name) == 0)
            return &known->verbs;
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return NULL;
    device->node = node;
    device->entry = *entry;
    list_append(&devices, &device->in_all);
    struct ibv_device *verbs = &device->verbs;
    verbs->node_type = entry->efa_part ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
    verbs->transport_type = entry->efa_part ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
    snprintf(verbs->name, sizeof verbs->name, "%s", entry->name);
    snprintf(verbs->dev_name, sizeof verbs->dev_name, "uverbs%u", entry->index);
    snprintf(verbs->dev_path, sizeof verbs->dev_path, "/sys/class/infiniband_verbs/uverbs%u",
             entry->index);
    snprintf(verbs->ibdev_path, sizeof verbs->ibdev_path, "/sys/class/infiniband/%s", entry->name);
    return verbs;
}

struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
    const char *chosen = getenv(NODE_VARIABLE);
    unsigned node = chosen ? (unsigned)strtoul(chosen, NULL, 10) : 0;
    struct device_entry *entries;
    size_t size;
    if (num_devices)
        *num_devices = 0;
    /* The real one says this of a kernel without RDMA. */
    if (message_ask(&(struct message){.command = LIST_DEVICES, .open.node = node}, NULL,
                    (void **)&entries, &size))
        return fail_with(ENOSYS);
    size_t total = size / sizeof *entries;
    struct ibv_device **list = calloc(total + 1, sizeof(struct ibv_device *));
    pthread_mutex_lock(&devices_lock);
    for (size_t i = 0; list && i < total && (list[i] = device_for(node, &entries[i])); i++)
        if (num_devices)
            ++*num_devices;
    pthread_mutex_unlock(&devices_lock);
    free(entries);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(((struct device *)device)->entry.guid);
}

int ibv_get_device_index(struct ibv_device *device)
{
    return (int)((struct device *)device)->entry.index;
}

static void free_context(struct context *context)
{
    if (context->doorbells)
        munmap(context->doorbells, sizeof *context->doorbells);
    if (context->alarm)
        munmap(context->alarm, sizeof *context->alarm);
    if (context->verbs.context.async_fd >= 0)
        close(context->verbs.context.async_fd);
    if (context->verbs.context.cmd_fd >= 0)
        close(context->verbs.context.cmd_fd);
    free(context);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    context->verbs.sz = sizeof context->verbs;
    context->verbs.query_port = port_query;
    struct ibv_context *verbs = &context->verbs.context;
    *verbs = (struct ibv_context){
        .device = device,
        .ops = {.poll_cq = cq_poll,
                .req_notify_cq = cq_arm,
                .post_send = post_send,
                .post_recv = post_receive,
                .post_srq_recv = post_shared_receive},
        .cmd_fd = message_socket(getenv(FABRIC_VARIABLE), false),
        .async_fd = -1,
        .num_comp_vectors = 16,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };

    struct message message = {.command = OPEN_DEVICE, .open.node = ((struct device *)device)->node};
    struct fds taken = {0};
    snprintf(message.open.nic, sizeof message.open.nic, "%s", device->name);
    int error = command_with(verbs, &message, NULL, &taken);
    context->port_count = message.count;
    context->doorbells = map_shared(&taken, 0);
    context->alarm = map_shared(&taken, 1);
    if (taken.count == 3)
        verbs->async_fd = taken.fds[--taken.count];
    fds_close(&taken);
    if (context->doorbells && context->alarm && verbs->async_fd >= 0)
        return verbs;
    free_context(context);
    return fail_with(error ?: EMFILE);
}

/* As with the real one, the NIC lets go of what is left, and this process leaks it. */
int ibv_close_device(struct ibv_context *context)
{
    command_on(context, CLOSE_DEVICE, 0);
    free_context(context_of(context));
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    struct message message = {.command = QUERY_DEVICE};
    int error = command(context, &message);
    if (!error)
        *attr = message.device;
    return error;
}

int emulated_data_direct_path(struct ibv_context *context, char *path, size_t size)
{
    struct message message = {.command = READ_DATA_DIRECT};
    return command(context, &message)
               ?: (size_t)snprintf(path, size, "%s", message.text) < size ? 0
                                                                          : ENOSPC;
}

int ibv_fork_init(void)
{
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

const char *ibv_get_sysfs_path(void)
{
    return "/sys";
}

int ibv_read_sysfs_file(const char *directory, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    if (length >= 0)
        text[length] = '\0';
    return (int)length;
}
