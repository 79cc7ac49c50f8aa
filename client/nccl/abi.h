/* NCCL's net plugin ABI, versions 6 to 12, on LP64. Plain types; any thread.
 *
 * A suffix names the version that brought a shape in; it holds until the next suffix. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A plugin exports a struct net_table under this name, followed by the version. */
#define NET_SYMBOL_PREFIX "ncclNetPlugin_v"
/* In *request on entry to irecv, from v9: NCCL can do without this receive's completion. */
#define NET_OPTIONAL_COMPLETION ((void *)1)
#define NET_MESSAGE_MAX ((size_t)1 << 30)

enum {
    NET_VERSION_OLDEST = 6,
    NET_VERSION_NEWEST = 12,
    NET_HANDLE_SIZE = 128,
    /* Unfinished requests on a receiving comm; a sending one takes this for each group member. */
    NET_REQUESTS_MAX = 32,
    NET_MEMBERS_MAX_V9 = 4,
    NET_MEMBERS_MAX_V12 = 8,
    /* For a traffic class, rail, plane or hint. */
    NET_UNSET = -1,
    /* The device type of a plugin that runs on the CPU. Its device version is 0. */
    NET_DEVICE_HOST = 0,
};

enum net_result {
    NET_SUCCESS,
    NET_CUDA_ERROR,
    NET_SYSTEM_ERROR,
    NET_INTERNAL_ERROR,
    NET_INVALID_ARGUMENT,
    NET_INVALID_USAGE,
    NET_REMOTE_ERROR,
    NET_IN_PROGRESS,
    NET_TIMEOUT,
};

/* Bits of pointer_support. A registration's type is one of the first two. */
enum {
    NET_POINTER_HOST = 0x1,
    NET_POINTER_CUDA = 0x2,
    NET_POINTER_DMABUF = 0x4,
};

enum {
    NET_LOG_NONE,
    NET_LOG_VERSION,
    NET_LOG_WARN,
    NET_LOG_INFO,
    NET_LOG_ABORT,
    NET_LOG_TRACE,
};

#define NET_SUBSYSTEM_INIT 0x1UL
#define NET_SUBSYSTEM_NET 0x10UL
#define NET_SUBSYSTEM_ENV 0x80UL
#define NET_SUBSYSTEM_ALL (~0UL)

typedef void (*net_logger)(int level, unsigned long subsystems, const char *file, int line,
                           const char *format, ...);
typedef enum net_result (*net_profiler)(void **event, int type, void *profile, int64_t plugin_id,
                                        void *data);

struct net_config {
    int traffic_class;
};

struct net_peer_hints {
    int32_t peers_max, peers_min, flows_per_peer_max, flows_per_peer_min;
};

struct net_hints {
    struct net_peer_hints send, receive;
    uint32_t operations, algorithms, protocols;
};

/* Only for plugins that run on the GPU. */
struct net_device_handle {
    int type, version;
    void *handle;
    size_t size;
    int needs_proxy_progress;
};

/* The physical devices behind a device. */
struct net_members_v9 {
    int count;
    int devices[NET_MEMBERS_MAX_V9];
};

struct net_members_v12 {
    int count;
    int devices[NET_MEMBERS_MAX_V12];
};

struct net_properties_v6 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_support, speed_mbps, port;
    float latency_us;
    int comms_max, group_max;
};

struct net_properties_v7 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_support, speed_mbps, port;
    float latency_us;
    int comms_max, group_max, device_type, device_version;
};

struct net_properties_v8 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_support, registration_is_global, speed_mbps, port;
    float latency_us;
    int comms_max, group_max, device_type, device_version;
};

struct net_properties_v9 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_support, registration_is_global, force_flush, speed_mbps, port;
    float latency_us;
    int comms_max, group_max, device_type, device_version;
    struct net_members_v9 members;
    size_t message_max, collective_max;
};

struct net_properties_v11 {
    struct net_properties_v9 v9;
    int multi_request_max;
};

struct net_properties_v12 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_support, registration_is_global, force_flush, speed_mbps, port;
    float latency_us;
    int comms_max, group_max, device_type, device_version;
    struct net_members_v12 members;
    size_t message_max, collective_max;
    int multi_request_max;
    int16_t rail, plane;
};

/* Slots never move, so one type serves every version: a slot whose signature changed is a union,
 * and an older version's table ends early. */
struct net_table {
    const char *name;
    union {
        enum net_result (*v6)(net_logger logger);
        enum net_result (*v10)(net_logger logger, net_profiler profiler);
        enum net_result (*v11)(void **context, uint64_t communicator, struct net_config *config,
                               net_logger logger, net_profiler profiler);
    } init;
    enum net_result (*devices)(int *count);
    union {
        enum net_result (*v6)(int device, struct net_properties_v6 *properties);
        enum net_result (*v7)(int device, struct net_properties_v7 *properties);
        enum net_result (*v8)(int device, struct net_properties_v8 *properties);
        enum net_result (*v9)(int device, struct net_properties_v9 *properties);
        enum net_result (*v11)(int device, struct net_properties_v11 *properties);
        enum net_result (*v12)(int device, struct net_properties_v12 *properties);
    } get_properties;
    union {
        enum net_result (*v6)(int device, void *handle, void **listener);
        enum net_result (*v11)(void *context, int device, void *handle, void **listener);
    } listen;
    union {
        enum net_result (*v6)(int device, void *handle, void **sender);
        enum net_result (*v7)(int device, void *handle, void **sender,
                              struct net_device_handle **on_gpu);
        enum net_result (*v10)(int device, struct net_config *config, void *handle, void **sender,
                               struct net_device_handle **on_gpu);
        enum net_result (*v11)(void *context, int device, void *handle, void **sender,
                               struct net_device_handle **on_gpu);
    } connect;
    union {
        enum net_result (*v6)(void *listener, void **receiver);
        enum net_result (*v7)(void *listener, void **receiver, struct net_device_handle **on_gpu);
    } accept;
    union {
        enum net_result (*v6)(void *comm, void *address, int size, int type, void **region);
        enum net_result (*v8)(void *comm, void *address, size_t size, int type, void **region);
    } reg_mr;
    /* May be NULL. */
    enum net_result (*reg_mr_dmabuf)(void *comm, void *address, size_t size, int type,
                                     uint64_t offset, int fd, void **region);
    enum net_result (*dereg_mr)(void *comm, void *region);
    union {
        enum net_result (*v6)(void *sender, void *address, int size, int tag, void *region,
                              void **request);
        enum net_result (*v9)(void *sender, void *address, size_t size, int tag, void *region,
                              void **request);
        enum net_result (*v10)(void *sender, void *address, size_t size, int tag, void *region,
                               void *profile, void **request);
    } isend;
    union {
        enum net_result (*v6)(void *receiver, int count, void **addresses, int *sizes, int *tags,
                              void **regions, void **request);
        enum net_result (*v9)(void *receiver, int count, void **addresses, size_t *sizes, int *tags,
                              void **regions, void **request);
        enum net_result (*v10)(void *receiver, int count, void **addresses, size_t *sizes,
                               int *tags, void **regions, void **profiles, void **request);
    } irecv;
    enum net_result (*iflush)(void *receiver, int count, void **addresses, int *sizes,
                              void **regions, void **request);
    enum net_result (*test)(void *request, int *done, int *sizes);
    enum net_result (*close_send)(void *sender);
    enum net_result (*close_recv)(void *receiver);
    enum net_result (*close_listen)(void *listener);

    /* From v7. Both may be NULL. */
    enum net_result (*get_device_mr)(void *comm, void *region, void **on_gpu);
    enum net_result (*irecv_consumed)(void *receiver, int count, void *request);

    /* From v9. May be NULL. */
    union {
        enum net_result (*v9)(int *device, struct net_members_v9 *members);
        enum net_result (*v12)(int *device, struct net_members_v12 *members);
    } make_vdevice;

    /* From v11. Only set_hints may be NULL. */
    enum net_result (*finalize)(void *context);
    enum net_result (*set_hints)(void *context, struct net_hints *hints);
};

static inline size_t net_table_size(int version)
{
    if (version < 7)
        return offsetof(struct net_table, get_device_mr);
    if (version < 9)
        return offsetof(struct net_table, make_vdevice);
    if (version < 11)
        return offsetof(struct net_table, finalize);
    return sizeof(struct net_table);
}

#include "client/nccl/abi_layout.h"
