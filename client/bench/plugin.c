#include "client/bench/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool take_table(struct plugin *plugin, int version)
{
    char symbol[64];
    snprintf(symbol, sizeof symbol, NET_SYMBOL_PREFIX "%d", version);
    const void *table = dlsym(plugin->library, symbol);
    if (!table)
        return false;
    memcpy(&plugin->net, table, net_table_size(version));
    plugin->version = version;
    return true;
}

bool plugin_load(struct plugin *plugin, const char *path, int version)
{
    *plugin = (struct plugin){.library = dlopen(path, RTLD_NOW | RTLD_LOCAL)};
    if (!plugin->library) {
        snprintf(plugin->error, sizeof plugin->error, "%s", dlerror());
        return false;
    }
    for (int each = NET_VERSION_NEWEST; each >= NET_VERSION_OLDEST; each--)
        if ((!version || version == each) && take_table(plugin, each))
            return true;

    if (version)
        snprintf(plugin->error, sizeof plugin->error, "%s does not export NCCL's net ABI v%d", path,
                 version);
    else
        snprintf(plugin->error, sizeof plugin->error,
                 "%s is not an NCCL net plugin of ABI v%d to v%d", path, NET_VERSION_OLDEST,
                 NET_VERSION_NEWEST);
    plugin_unload(plugin);
    return false;
}

void plugin_unload(struct plugin *plugin)
{
    dlclose(plugin->library);
    plugin->library = NULL;
}

void plugin_log_to_stderr(int level, unsigned long subsystems, const char *file, int line,
                          const char *format, ...)
{
    (void)subsystems, (void)file, (void)line;
    const char *debug = getenv("NCCL_DEBUG");
    bool verbose = debug && (!strcasecmp(debug, "INFO") || !strcasecmp(debug, "TRACE"));
    if (level != NET_LOG_WARN && !verbose)
        return;

    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "plugin: %s\n", text);
}

enum net_result plugin_init(struct plugin *plugin, uint64_t communicator, net_logger logger)
{
    /* A plugin may keep the pointer, as NCCL's lives as long as the communicator. */
    static struct net_config config = {.traffic_class = NET_UNSET};
    if (!logger)
        logger = plugin_log_to_stderr;
    if (plugin->version >= 11)
        return plugin->net.init.v11(&plugin->context, communicator, &config, logger, NULL);
    if (plugin->version == 10)
        return plugin->net.init.v10(logger, NULL);
    return plugin->net.init.v6(logger);
}

enum net_result plugin_finalize(struct plugin *plugin)
{
    return plugin->version >= 11 ? plugin->net.finalize(plugin->context) : NET_SUCCESS;
}

/* Each version's fields have the same names, at other offsets. */
#define COPY_V6_FIELDS(to, from)                                                           \
    ((to)->name = (from).name, (to)->pci_path = (from).pci_path, (to)->guid = (from).guid, \
     (to)->pointer_support = (from).pointer_support, (to)->speed_mbps = (from).speed_mbps, \
     (to)->port = (from).port, (to)->latency_us = (from).latency_us,                       \
     (to)->comms_max = (from).comms_max, (to)->group_max = (from).group_max)
#define COPY_V7_FIELDS(to, from)                                       \
    (COPY_V6_FIELDS(to, from), (to)->device_type = (from).device_type, \
     (to)->device_version = (from).device_version)
#define COPY_V8_FIELDS(to, from) \
    (COPY_V7_FIELDS(to, from), (to)->registration_is_global = (from).registration_is_global)

union old_properties {
    struct net_properties_v6 v6;
    struct net_properties_v7 v7;
    struct net_properties_v8 v8;
    struct net_properties_v9 v9;
    struct net_properties_v11 v11;
};

static enum net_result get_old_properties(const struct plugin *plugin, int device,
                                          union old_properties *old)
{
    switch (plugin->version) {
    case 6:
        return plugin->net.get_properties.v6(device, &old->v6);
    case 7:
        return plugin->net.get_properties.v7(device, &old->v7);
    case 8:
        return plugin->net.get_properties.v8(device, &old->v8);
    case 11:
        return plugin->net.get_properties.v11(device, &old->v11);
    default:
        return plugin->net.get_properties.v9(device, &old->v9);
    }
}

static void widen_properties(int version, const union old_properties *old,
                             struct net_properties_v12 *wide)
{
    if (version == 6) {
        COPY_V6_FIELDS(wide, old->v6);
    } else if (version == 7) {
        COPY_V7_FIELDS(wide, old->v7);
    } else if (version == 8) {
        COPY_V8_FIELDS(wide, old->v8);
    } else {
        COPY_V8_FIELDS(wide, old->v9);
        wide->force_flush = old->v9.force_flush;
        memcpy(&wide->members, &old->v9.members, sizeof old->v9.members);
        wide->message_max = old->v9.message_max;
        wide->collective_max = old->v9.collective_max;
    }
    if (version == 11)
        wide->multi_request_max = old->v11.multi_request_max;
}

enum net_result plugin_properties(const struct plugin *plugin, int device,
                                  struct net_properties_v12 *properties)
{
    /* NCCL passes uninitialised storage, so a field that the plugin forgets must show. */
    enum {
        POISON = 0xa5
    };
    if (plugin->version >= 12) {
        memset(properties, POISON, sizeof *properties);
        return plugin->net.get_properties.v12(device, properties);
    }

    union old_properties old;
    memset(&old, POISON, sizeof old);
    enum net_result result = get_old_properties(plugin, device, &old);
    *properties = (struct net_properties_v12){
        .members = {1, {device}},
        .message_max = NET_MESSAGE_MAX,
        .collective_max = NET_MESSAGE_MAX,
        .multi_request_max = 1,
        .rail = NET_UNSET,
        .plane = NET_UNSET,
    };
    if (result == NET_SUCCESS)
        widen_properties(plugin->version, &old, properties);
    return result;
}

enum net_result plugin_listen(const struct plugin *plugin, int device, void *handle,
                              void **listener)
{
    if (plugin->version >= 11)
        return plugin->net.listen.v11(plugin->context, device, handle, listener);
    return plugin->net.listen.v6(device, handle, listener);
}

enum net_result plugin_connect(const struct plugin *plugin, int device, void *handle, void **sender)
{
    struct net_config config = {.traffic_class = NET_UNSET};
    struct net_device_handle *on_gpu = NULL;
    if (plugin->version >= 11)
        return plugin->net.connect.v11(plugin->context, device, handle, sender, &on_gpu);
    if (plugin->version == 10)
        return plugin->net.connect.v10(device, &config, handle, sender, &on_gpu);
    if (plugin->version >= 7)
        return plugin->net.connect.v7(device, handle, sender, &on_gpu);
    return plugin->net.connect.v6(device, handle, sender);
}

enum net_result plugin_accept(const struct plugin *plugin, void *listener, void **receiver)
{
    struct net_device_handle *on_gpu = NULL;
    if (plugin->version >= 7)
        return plugin->net.accept.v7(listener, receiver, &on_gpu);
    return plugin->net.accept.v6(listener, receiver);
}

enum net_result plugin_reg_mr(const struct plugin *plugin, void *comm, void *address, size_t size,
                              int type, void **region)
{
    if (plugin->version >= 8)
        return plugin->net.reg_mr.v8(comm, address, size, type, region);
    if (size > INT_MAX)
        return NET_INVALID_ARGUMENT;
    return plugin->net.reg_mr.v6(comm, address, (int)size, type, region);
}

enum net_result plugin_reg_mr_dmabuf(const struct plugin *plugin, void *comm, void *address,
                                     size_t size, uint64_t offset, int fd, void **region)
{
    if (!plugin->net.reg_mr_dmabuf)
        return NET_INVALID_USAGE;
    return plugin->net.reg_mr_dmabuf(comm, address, size, NET_POINTER_CUDA, offset, fd, region);
}

enum net_result plugin_isend(const struct plugin *plugin, void *sender, void *address, size_t size,
                             int tag, void *region, void **request)
{
    if (plugin->version >= 10)
        return plugin->net.isend.v10(sender, address, size, tag, region, NULL, request);
    if (plugin->version == 9)
        return plugin->net.isend.v9(sender, address, size, tag, region, request);
    if (size > INT_MAX)
        return NET_INVALID_ARGUMENT;
    return plugin->net.isend.v6(sender, address, (int)size, tag, region, request);
}

enum net_result plugin_irecv(const struct plugin *plugin, void *receiver, int count,
                             void **addresses, size_t *sizes, int *tags, void **regions,
                             void **request)
{
    static void *no_profiles[PLUGIN_GROUP_MAX];
    if (count > PLUGIN_GROUP_MAX)
        return NET_INVALID_ARGUMENT;
    if (plugin->version >= 10)
        return plugin->net.irecv.v10(receiver, count, addresses, sizes, tags, regions, no_profiles,
                                     request);
    if (plugin->version == 9)
        return plugin->net.irecv.v9(receiver, count, addresses, sizes, tags, regions, request);

    int narrow_sizes[PLUGIN_GROUP_MAX];
    for (int i = 0; i < count; i++) {
        if (sizes[i] > INT_MAX)
            return NET_INVALID_ARGUMENT;
        narrow_sizes[i] = (int)sizes[i];
    }
    *request = NULL;
    return plugin->net.irecv.v6(receiver, count, addresses, narrow_sizes, tags, regions, request);
}

enum net_result plugin_make_vdevice(const struct plugin *plugin, struct net_members_v12 members,
                                    int *device)
{
    if (!plugin->net.make_vdevice.v9)
        return NET_INVALID_USAGE;
    if (plugin->version >= 12)
        return plugin->net.make_vdevice.v12(device, &members);
    if (members.count > NET_MEMBERS_MAX_V9)
        return NET_INVALID_ARGUMENT;

    struct net_members_v9 narrow;
    memcpy(&narrow, &members, sizeof narrow);
    return plugin->net.make_vdevice.v9(device, &narrow);
}

const char *plugin_result_name(enum net_result result)
{
    static const char *const names[] = {
        [NET_SUCCESS] = "success",
        [NET_CUDA_ERROR] = "CUDA error",
        [NET_SYSTEM_ERROR] = "system error",
        [NET_INTERNAL_ERROR] = "internal error",
        [NET_INVALID_ARGUMENT] = "invalid argument",
        [NET_INVALID_USAGE] = "invalid usage",
        [NET_REMOTE_ERROR] = "remote error",
        [NET_IN_PROGRESS] = "in progress",
        [NET_TIMEOUT] = "timeout",
    };
    return (unsigned)result <= NET_TIMEOUT ? names[result] : "unknown error";
}
