#include "client/nccl/plugin.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/nccl/placement.h"
#include "client/nccl/process.h"
#include "client/nccl/variables.h"

static const struct owner *owner_of(const struct communicator *communicator)
{
    return communicator ? &communicator->owner : NULL;
}

enum net_result ferry_init(void **context, uint64_t communicator, struct net_config *config,
                           net_logger logger, net_profiler profiler)
{
    (void)profiler;
    enum net_result result = process_init(logger);
    if (result != NET_SUCCESS)
        return result;
    struct communicator *made = *context = malloc(sizeof *made);
    if (!made)
        return NET_SYSTEM_ERROR;
    made->traffic_class = config ? config->traffic_class : NET_UNSET;
    made->generation = process_generation();
    made->owner.communicator = communicator;
    process_count_communicator(1);
    return NET_SUCCESS;
}

enum net_result ferry_finalize(void *context)
{
    const struct communicator *communicator = context;
    struct error error;
    if (!communicator)
        return NET_SUCCESS;
    if (communicator->generation != process_generation())
        return process_report(&(struct error){ERROR_USAGE, FORKED_CHILD});
    struct client *client = process_client(&error);
    bool closed = !client || client_reclaim(client, owner_of(context), &error);
    process_count_communicator(-1);
    free(context);
    return process_outcome(closed, &error);
}

/* With no daemon there is one placeholder, on which listen and connect fail. */
enum net_result ferry_devices(int *count)
{
    struct error ignored;
    struct client *client = process_client(&ignored);
    process_note_question(true);
    *count = client ? (int)client_device_count(client) : 1;
    return NET_SUCCESS;
}

static int pointer_support(Ferry__GpuWay way)
{
    if (way == FERRY__GPU_WAY__GPU_WAY_NONE)
        return NET_POINTER_HOST;
    /* Staging takes dma-bufs too: only through that call does NCCL offer multi-segment buffers. */
    return NET_POINTER_HOST | NET_POINTER_CUDA |
           (way == FERRY__GPU_WAY__GPU_WAY_PEERMEM ? 0 : NET_POINTER_DMABUF);
}

static struct placement placement_of(struct client *client, const struct device_info *info)
{
    const char *setting = nccl_variable("NCCL_IB_HCA");
    struct placement members[RAILS_MAX];
    for (unsigned i = 0; i < info->member_count; i++) {
        const struct device_info *nic = client_device(client, info->members[i]);
        members[i] = placement_of_nic(setting, nic->name, nic->port);
    }
    return placement_of_group(members, info->member_count);
}

static enum net_result describe(int device, bool by_own_name, struct net_properties_v12 *properties)
{
    static const struct device_info placeholder = {
        .name = "no-ferryd", .own_name = "no-ferryd", .pci_path = "", .port = 1, .member_count = 1};
    struct error ignored;
    struct client *client = process_client(&ignored);
    const struct device_info *info = client        ? client_device(client, (unsigned)device)
                                     : device == 0 ? &placeholder
                                                   : NULL;
    if (!info)
        return process_misuse("there is no such device");
    struct placement placement =
        client ? placement_of(client, info) : (struct placement){NET_UNSET, NET_UNSET};
    *properties = (struct net_properties_v12){
        .name = by_own_name ? info->own_name : info->name,
        /* NCCL fails on a path that it cannot read, as in a container without /sys. */
        .pci_path = access(info->pci_path, F_OK) == 0 ? info->pci_path : NULL,
        .guid = info->guid,
        .pointer_support = pointer_support(info->gpu_way),
        .registration_is_global = 1,
        .force_flush = info->data_direct,
        .speed_mbps = (int)info->speed_mbps,
        .port = (int)info->port,
        .latency_us = client ? (float)client_daemon(client)->latency_us : 0,
        .comms_max = ARENA_RINGS,
        .group_max = GROUP_MAX,
        .device_type = NET_DEVICE_HOST,
        .members.count = (int)info->member_count,
        .message_max = MESSAGE_MAX,
        .collective_max = MESSAGE_MAX,
        .multi_request_max = 1,
        .rail = (int16_t)placement.rail,
        .plane = (int16_t)placement.plane,
    };
    for (unsigned i = 0; i < info->member_count; i++)
        properties->members.devices[i] = (int)info->members[i];
    return NET_SUCCESS;
}

/* From 2.29.7, NCCL takes a NIC of its own GIN and a device of the same name for one, and believes
 * what GIN says of it. But a forced merge fails unless it finds the very names that it lists. */
enum net_result ferry_peek_properties(int device, struct net_properties_v12 *properties)
{
    const char *merges = nccl_variable("NCCL_NET_FORCE_MERGE");
    return describe(device, !*merges || strstr(merges, OWN_NAME_SUFFIX), properties);
}

enum net_result ferry_properties(int device, struct net_properties_v12 *properties)
{
    process_note_question(false);
    return ferry_peek_properties(device, properties);
}

enum net_result ferry_plain_properties(int device, struct net_properties_v12 *properties)
{
    process_note_question(false);
    return describe(device, false, properties);
}

enum net_result ferry_join_devices(int *device, const int *members, int count)
{
    struct error error;
    struct client *client = process_client(&error);
    unsigned index = 0;
    process_note_question(false);
    /* The placeholder stands for any group, so that the error comes from listen or connect. */
    bool joined = !client || client_join_devices(client, members, count, &index, &error);
    *device = (int)index;
    return process_outcome(joined, &error);
}

enum net_result ferry_listen(void *context, int device, void *handle, void **listener)
{
    struct error error;
    struct handle made;
    struct client_listener *opened = NULL;
    struct client *client = process_client(&error);
    bool listening = client && client_listen(client, (unsigned)device, owner_of(context), &made,
                                             &opened, &error);
    if (listening)
        memcpy(handle, &made, sizeof made);
    *listener = opened;
    return process_outcome(listening, &error);
}

enum net_result ferry_connect(const void *context, int traffic_class, int device, void *handle,
                              void **sender)
{
    struct error error;
    struct handle aligned;
    struct end *end = NULL;
    struct client *client = process_client(&error);
    memcpy(&aligned, handle, sizeof aligned);
    bool alive = client && client_connect(client, (unsigned)device, owner_of(context),
                                          traffic_class, &aligned, &end, &error);
    memcpy(handle, &aligned, sizeof aligned);
    *sender = end;
    return process_outcome(alive, &error);
}

enum net_result ferry_accept(void *listener, void **receiver)
{
    struct error error;
    return process_outcome(client_accept(listener, (struct end **)receiver, &error), &error);
}

enum net_result ferry_close(void *comm)
{
    struct error error;
    return process_outcome(!comm || client_close(comm, &error), &error);
}

enum net_result ferry_close_listener(void *listener)
{
    struct error error;
    return process_outcome(!listener || client_close_listener(listener, &error), &error);
}

enum net_result ferry_register_dmabuf(void *comm, void *address, size_t size, int type,
                                      uint64_t offset, int fd, void **region)
{
    struct error error;
    if (!comm || (type != NET_POINTER_HOST && type != NET_POINTER_CUDA))
        return process_misuse("registering takes a connection, and host or CUDA memory");
    struct memory memory = {address, size, type == NET_POINTER_CUDA, fd, offset};
    return process_outcome(client_register(comm, &memory, (struct registration **)region, &error),
                           &error);
}

enum net_result ferry_register(void *comm, void *address, size_t size, int type, void **region)
{
    return ferry_register_dmabuf(comm, address, size, type, 0, -1, region);
}

enum net_result ferry_deregister(void *comm, void *region)
{
    struct error error;
    (void)comm;
    return process_outcome(!region || client_deregister(region, &error), &error);
}

enum net_result ferry_send(void *sender, void *address, size_t size, int tag, void *region,
                           void **request)
{
    struct error error;
    struct buffer message = {address, size, tag, region};
    return process_outcome(client_send(sender, &message, (struct request **)request, &error),
                           &error);
}

/* NCCL's hint that it needs no completion is ignored: a replay must find the receive unfinished. */
enum net_result ferry_receive(void *receiver, int count, void **addresses, size_t *sizes, int *tags,
                              void **regions, void **request)
{
    struct error error;
    struct buffer buffers[GROUP_MAX];
    for (int i = 0; i < count && i < GROUP_MAX; i++)
        buffers[i] = (struct buffer){addresses[i], sizes[i], tags[i], regions[i]};
    return process_outcome(
        client_receive(receiver, buffers, (unsigned)count, (struct request **)request, &error),
        &error);
}

enum net_result ferry_flush(void *receiver, int count, void **addresses, int *sizes, void **regions,
                            void **request)
{
    struct error error;
    struct buffer buffers[GROUP_MAX];
    if (count < 0 || count > GROUP_MAX)
        return process_misuse("a flush takes at most 8 buffers");
    for (int i = 0; i < count; i++)
        buffers[i] = (struct buffer){addresses[i], (size_t)sizes[i], 0, regions[i]};
    return process_outcome(
        client_flush(receiver, buffers, (unsigned)count, (struct request **)request, &error),
        &error);
}

enum net_result ferry_test(void *request, int *done, int *sizes)
{
    struct error error;
    bool finished;
    bool alive = client_test(request, &finished, sizes, &error);
    *done = finished;
    return process_outcome(alive, &error);
}
