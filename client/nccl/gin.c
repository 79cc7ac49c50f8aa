/* NCCL's tables for one-sided traffic, on client/rma. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/nccl/gin_abi.h"
#include "client/nccl/plugin.h"
#include "client/nccl/process.h"
#include "client/nccl/properties.h"
#include "client/rma/group.h"

/* A run of a group's contexts. NCCL's listener and group are one of these too. */
struct set {
    struct group *group;
    unsigned first, count;
    /* The rest is only for a group. It is freed once both its names have been closed. */
    atomic_uint contexts;
    unsigned names;
};

/* NCCL does not finalize every context, so one is only a number. */
static enum net_result init(void **context, uint64_t communicator, net_logger logger)
{
    *context = (void *)(uintptr_t)(communicator ?: 1);
    process_attach(logger);
    return NET_SUCCESS;
}

static enum net_result finalize(void *context)
{
    (void)context;
    return NET_SUCCESS;
}

/* Once the tables are offered, a window that cannot be registered fails its job. */
static enum net_result devices(int *count)
{
    struct error ignored;
    struct client *client = process_client(&ignored);
    const struct daemon_info *daemon = client ? client_daemon(client) : NULL;
    bool is_offered = daemon && daemon->version >= 2 && process_wants_one_sided();
    for (unsigned i = 0; is_offered && i < daemon->nic_count; i++)
        is_offered = daemon->nics[i].gpu_way != FERRY__GPU_WAY__GPU_WAY_NONE;
    if (is_offered)
        process_keep_collectives_off_gin();
    *count = is_offered ? (int)daemon->nic_count : 0;
    return NET_SUCCESS;
}

static enum net_result properties_v13(int device, struct net_properties_v12 *properties)
{
    enum net_result result = ferry_peek_properties(device, properties);
    properties->device_type = GIN_DEVICE_PROXY;
    return result;
}

static enum net_result properties_v11(int device, struct net_properties_v11 *properties)
{
    return properties_as_v11(properties_v13, device, properties);
}

static enum net_result listen(void *context, int device, void *handle, void **listener)
{
    struct error error;
    struct handle made;
    struct client *client = process_client(&error);
    struct set *own = *listener = calloc(1, sizeof *own);
    if (!own)
        return NET_SYSTEM_ERROR;
    own->count = own->names = 1;
    own->group = client ? group_listen(client, (unsigned)device, (uintptr_t)context, process_warn,
                                       &made, &error)
                        : NULL;
    if (own->group) {
        memcpy(handle, &made, sizeof made);
        return NET_SUCCESS;
    }
    free(own);
    *listener = NULL;
    return process_report(&error);
}

/* The context may be another plugin's. */
static enum net_result connect(void *context, void **handles, int ranks, int rank, void *listener,
                               void **group)
{
    struct set *own = listener;
    struct error error;
    (void)context;
    if (!own || ranks < 1)
        return process_misuse("a group takes a listener, and at least one rank");
    bool connected = group_connect(own->group, handles, (unsigned)ranks, (unsigned)rank, &error);
    own->names += connected;
    *group = connected ? own : NULL;
    return process_outcome(connected, &error);
}

static enum net_result close_name(void *name)
{
    struct set *own = name;
    struct error error;
    if (!own || --own->names)
        return NET_SUCCESS;
    bool closed = group_close(own->group, &error);
    free(own);
    return process_outcome(closed, &error);
}

static enum net_result create_context(void *group, struct gin_config *config, void **set,
                                      struct net_device_handle **on_gpu)
{
    struct set *own = group;
    if (on_gpu)
        *on_gpu = NULL;
    if (config->contexts < 1)
        return process_misuse("a set has at least one context");
    struct set *made = *set = calloc(1, sizeof *made);
    if (!made)
        return NET_SYSTEM_ERROR;
    made->group = own->group;
    made->count = (unsigned)config->contexts;
    made->first = atomic_fetch_add(&own->contexts, made->count);
    group_set_traffic_class(own->group, config->traffic_class);
    return NET_SUCCESS;
}

static enum net_result create_context_v11(void *group, int signals, int counters, void **set,
                                          struct net_device_handle **on_gpu)
{
    return create_context(group, &(struct gin_config){signals, counters, 1, 0, NET_UNSET}, set,
                          on_gpu);
}

static enum net_result destroy_context(void *set)
{
    free(set);
    return NET_SUCCESS;
}

static enum net_result register_dmabuf(void *group, void *address, size_t size, int type,
                                       uint64_t offset, int fd, uint64_t flags, void **window,
                                       void **window_for_gpu)
{
    const struct set *own = group;
    struct error error;
    uint64_t handle;
    if (type != NET_POINTER_HOST && type != NET_POINTER_CUDA)
        return process_misuse("a window is host or CUDA memory");
    struct memory memory = {address, size, type == NET_POINTER_CUDA, fd, offset};
    enum window_use use = flags & GIN_NEVER_RESET    ? WINDOW_FOR_SIGNALS_NEVER_RESET
                          : flags & GIN_STRICT_ORDER ? WINDOW_FOR_SIGNALS
                                                     : WINDOW_FOR_DATA;
    bool registered = group_register(own->group, &memory, use, &handle, &error);
    *window = (void *)(uintptr_t)handle;
    if (window_for_gpu)
        *window_for_gpu = *window;
    return process_outcome(registered, &error);
}

static enum net_result register_window(void *group, void *address, size_t size, int type,
                                       uint64_t flags, void **window, void **window_for_gpu)
{
    return register_dmabuf(group, address, size, type, 0, -1, flags, window, window_for_gpu);
}

static enum net_result deregister(void *group, void *window)
{
    const struct set *own = group;
    struct error error;
    return process_outcome(!window || group_deregister(own->group, (uintptr_t)window, &error),
                           &error);
}

static enum net_result start(const struct set *set, int context, struct transfer *transfer,
                             void **request)
{
    struct error error;
    *request = NULL;
    if ((unsigned)context >= set->count)
        return process_misuse("the set has no such context");
    transfer->context = set->first + (unsigned)context;
    return process_outcome(group_start(set->group, transfer, (struct operation **)request, &error),
                           &error);
}

static struct place place(void *window, uint64_t offset)
{
    return (struct place){(uintptr_t)window, offset};
}

static enum net_result put(void *set, int context, uint64_t from_offset, void *from, size_t size,
                           uint64_t to_offset, void *to, uint32_t rank, void **request)
{
    struct transfer transfer = {rank, .size = size, .local = place(from, from_offset),
                                .remote = place(to, to_offset)};
    return start(set, context, &transfer, request);
}

static enum net_result put_signal(void *set, int context, uint64_t from_offset, void *from,
                                  size_t size, uint64_t to_offset, void *to, uint32_t rank,
                                  uint64_t signal_offset, void *signals, uint64_t value,
                                  uint32_t operation, void **request)
{
    if (operation != GIN_INCREMENT && operation != GIN_ADD)
        return process_misuse("a signal either increments or adds");
    struct transfer transfer = {rank,
                                .has_signal = true,
                                .size = size,
                                .local = place(from, from_offset),
                                .remote = place(to, to_offset),
                                .signal = place(signals, signal_offset),
                                .value = operation == GIN_ADD ? value : 1};
    return start(set, context, &transfer, request);
}

static enum net_result get(void *set, int context, uint64_t from_offset, void *from, size_t size,
                           uint64_t to_offset, void *to, uint32_t rank, void **request)
{
    struct transfer transfer = {rank, .is_get = true, .size = size, .local = place(to, to_offset),
                                .remote = place(from, from_offset)};
    return start(set, context, &transfer, request);
}

/* A get finishes only once it has been flushed. */
static enum net_result flush(void *set, int context, void *window, uint32_t rank, void **request)
{
    (void)set, (void)context, (void)window, (void)rank;
    *request = NULL;
    return NET_SUCCESS;
}

static enum net_result put_v11(void *group, uint64_t from_offset, void *from, size_t size,
                               uint64_t to_offset, void *to, uint32_t rank, void **request)
{
    return put(group, 0, from_offset, from, size, to_offset, to, rank, request);
}

static enum net_result put_signal_v11(void *group, uint64_t from_offset, void *from, size_t size,
                                      uint64_t to_offset, void *to, uint32_t rank,
                                      uint64_t signal_offset, void *signals, uint64_t value,
                                      uint32_t operation, void **request)
{
    return put_signal(group, 0, from_offset, from, size, to_offset, to, rank, signal_offset,
                      signals, value, operation, request);
}

static enum net_result test(void *group, void *request, int *done)
{
    const struct set *own = group;
    struct error error;
    bool finished = !request;
    bool is_sound = finished || group_test(own->group, request, &finished, &error);
    *done = finished;
    return process_outcome(is_sound, &error);
}

/* An error here would end NCCL's thread, which also serves the sound peers. */
static enum net_result progress(void *set)
{
    group_progress(((const struct set *)set)->group);
    return NET_SUCCESS;
}

static enum net_result query_last_error(void *set, bool *has_error)
{
    *has_error = group_has_failed(((const struct set *)set)->group);
    return NET_SUCCESS;
}

#define EXPORT __attribute__((visibility("default"))) const
#define EVERY_VERSION                                                                          \
    .name = "ferry", .init = init, .devices = devices, .listen = listen, .connect = connect,   \
    .reg_mr = register_window, .reg_mr_dmabuf = register_dmabuf, .dereg_mr = deregister,       \
    .destroy_context = destroy_context, .close_group = close_name, .close_listen = close_name, \
    .test = test, .progress = progress, .query_last_error = query_last_error, .finalize = finalize

EXPORT struct gin_table_v11 ncclGinPlugin_v11 = {
    EVERY_VERSION,   .get_properties = properties_v11, .create_context = create_context_v11,
    .iput = put_v11, .iput_signal = put_signal_v11,
};
EXPORT struct gin_table_v13 ncclGinPlugin_v13 = {
    EVERY_VERSION,   .get_properties = properties_v13, .create_context = create_context,
    .iput = put,     .iput_signal = put_signal,        .iget = get,
    .iflush = flush,
};
extern EXPORT struct gin_table_v13 ncclRmaPlugin_v13 __attribute__((alias("ncclGinPlugin_v13")));
