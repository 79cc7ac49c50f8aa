/* The exported tables, and the adapters from each version's arguments to plugin.h. */
#include "client/nccl/plugin.h"
#include "client/nccl/process.h"
#include "client/nccl/properties.h"

static enum net_result init_v10(net_logger logger, net_profiler profiler)
{
    (void)profiler;
    return process_init(logger);
}

static enum net_result properties_v6(int device, struct net_properties_v6 *out)
{
    struct net_properties_v12 all = {0};
    enum net_result result = ferry_plain_properties(device, &all);
    *out = (struct net_properties_v6){COMMON_PROPERTIES(all)};
    return result;
}

static enum net_result properties_v7(int device, struct net_properties_v7 *out)
{
    struct net_properties_v12 all = {0};
    enum net_result result = ferry_plain_properties(device, &all);
    *out = (struct net_properties_v7){COMMON_PROPERTIES(all)};
    return result;
}

static enum net_result properties_v8(int device, struct net_properties_v8 *out)
{
    struct net_properties_v12 all = {0};
    enum net_result result = ferry_plain_properties(device, &all);
    *out = (struct net_properties_v8){COMMON_PROPERTIES(all),
                                      .registration_is_global = all.registration_is_global};
    return result;
}

static enum net_result properties_v9(int device, struct net_properties_v9 *out)
{
    struct net_properties_v12 all = {0};
    enum net_result result = ferry_plain_properties(device, &all);
    properties_narrow(&all, out);
    return result;
}

static enum net_result properties_v11(int device, struct net_properties_v11 *out)
{
    return properties_as_v11(ferry_properties, device, out);
}

static enum net_result listen_v6(int device, void *handle, void **listener)
{
    return ferry_listen(NULL, device, handle, listener);
}

static enum net_result connect_v6(int device, void *handle, void **sender)
{
    return ferry_connect(NULL, NET_UNSET, device, handle, sender);
}

static enum net_result connect_v7(int device, void *handle, void **sender,
                                  struct net_device_handle **on_gpu)
{
    (void)on_gpu;
    return connect_v6(device, handle, sender);
}

static enum net_result connect_v10(int device, struct net_config *config, void *handle,
                                   void **sender, struct net_device_handle **on_gpu)
{
    (void)on_gpu;
    return ferry_connect(NULL, config ? config->traffic_class : NET_UNSET, device, handle, sender);
}

static enum net_result connect_v11(void *context, int device, void *handle, void **sender,
                                   struct net_device_handle **on_gpu)
{
    const struct communicator *communicator = context;
    (void)on_gpu;
    return ferry_connect(context, communicator ? communicator->traffic_class : NET_UNSET, device,
                         handle, sender);
}

static enum net_result accept_v7(void *listener, void **receiver, struct net_device_handle **on_gpu)
{
    (void)on_gpu;
    return ferry_accept(listener, receiver);
}

/* A negative size becomes one that no range can have, and is refused as such. */
static enum net_result register_v6(void *comm, void *address, int size, int type, void **region)
{
    return ferry_register(comm, address, (size_t)size, type, region);
}

static enum net_result send_v6(void *sender, void *address, int size, int tag, void *region,
                               void **request)
{
    return ferry_send(sender, address, (size_t)size, tag, region, request);
}

static enum net_result send_v10(void *sender, void *address, size_t size, int tag, void *region,
                                void *profile, void **request)
{
    (void)profile;
    return ferry_send(sender, address, size, tag, region, request);
}

static enum net_result receive_v6(void *receiver, int count, void **addresses, int *sizes,
                                  int *tags, void **regions, void **request)
{
    size_t wide[GROUP_MAX];
    for (int i = 0; i < count && i < GROUP_MAX; i++)
        wide[i] = (size_t)sizes[i];
    return ferry_receive(receiver, count, addresses, wide, tags, regions, request);
}

static enum net_result receive_v10(void *receiver, int count, void **addresses, size_t *sizes,
                                   int *tags, void **regions, void **profiles, void **request)
{
    (void)profiles;
    return ferry_receive(receiver, count, addresses, sizes, tags, regions, request);
}

static enum net_result join_v9(int *device, struct net_members_v9 *members)
{
    return members->count > NET_MEMBERS_MAX_V9
               ? NET_INVALID_ARGUMENT
               : ferry_join_devices(device, members->devices, members->count);
}

static enum net_result join_v12(int *device, struct net_members_v12 *members)
{
    return ferry_join_devices(device, members->devices, members->count);
}

#define EXPORT(version) \
    __attribute__((visibility("default"))) const struct net_table ncclNetPlugin_v##version

#define EVERY_VERSION                                                                  \
    .name = "ferry", .devices = ferry_devices, .reg_mr_dmabuf = ferry_register_dmabuf, \
    .dereg_mr = ferry_deregister, .iflush = ferry_flush, .test = ferry_test,           \
    .close_send = ferry_close, .close_recv = ferry_close, .close_listen = ferry_close_listener
#define BEFORE_V9 \
    .init.v6 = process_init, .listen.v6 = listen_v6, .isend.v6 = send_v6, .irecv.v6 = receive_v6
#define FROM_V8 .accept.v7 = accept_v7, .reg_mr.v8 = ferry_register
#define FROM_V10 FROM_V8, .isend.v10 = send_v10, .irecv.v10 = receive_v10
#define FROM_V11                                                                              \
    FROM_V10, .init.v11 = ferry_init, .listen.v11 = ferry_listen, .connect.v11 = connect_v11, \
              .finalize = ferry_finalize

EXPORT(6) = {
    EVERY_VERSION,
    BEFORE_V9,
    .get_properties.v6 = properties_v6,
    .connect.v6 = connect_v6,
    .accept.v6 = ferry_accept,
    .reg_mr.v6 = register_v6,
};
EXPORT(7) = {
    EVERY_VERSION,
    BEFORE_V9,
    .get_properties.v7 = properties_v7,
    .connect.v7 = connect_v7,
    .accept.v7 = accept_v7,
    .reg_mr.v6 = register_v6,
};
EXPORT(8) = {
    EVERY_VERSION, BEFORE_V9, FROM_V8, .get_properties.v8 = properties_v8, .connect.v7 = connect_v7,
};
EXPORT(9) = {
    EVERY_VERSION,
    FROM_V8,
    .init.v6 = process_init,
    .get_properties.v9 = properties_v9,
    .listen.v6 = listen_v6,
    .connect.v7 = connect_v7,
    .isend.v9 = ferry_send,
    .irecv.v9 = ferry_receive,
    .make_vdevice.v9 = join_v9,
};
EXPORT(10) = {
    EVERY_VERSION,
    FROM_V10,
    .init.v10 = init_v10,
    .get_properties.v9 = properties_v9,
    .listen.v6 = listen_v6,
    .connect.v10 = connect_v10,
    .make_vdevice.v9 = join_v9,
};
EXPORT(11) = {
    EVERY_VERSION,
    FROM_V11,
    .get_properties.v11 = properties_v11,
    .make_vdevice.v9 = join_v9,
};
EXPORT(12) = {
    EVERY_VERSION,
    FROM_V11,
    .get_properties.v12 = ferry_properties,
    .make_vdevice.v12 = join_v12,
};
