/* Drives any NCCL net plugin, in any ABI version, through the newest version's arguments.
 *
 * The caller owns a struct plugin. Between init and finalize it is only read, so threads may share
 * it as NCCL's do. Calls whose signature never changed are made on `net` itself: devices, dereg_mr,
 * iflush, test, close_send, close_recv and close_listen. */
#pragma once

#include <stdbool.h>

#include "client/nccl/abi.h"

enum {
    PLUGIN_GROUP_MAX = 32
};

struct plugin {
    void *library;
    int version;
    /* Slots that the version lacks are NULL. */
    struct net_table net;
    /* From v11, one for each plugin_init: copy the struct to stand for a second communicator. */
    void *context;
    /* Why plugin_load failed. */
    char error[400];
};

/* Version 0 takes the newest that the library exports. */
bool plugin_load(struct plugin *plugin, const char *path, int version);
void plugin_unload(struct plugin *plugin);

/* Prints warnings, and everything if NCCL_DEBUG is INFO or TRACE. */
__attribute__((format(printf, 5, 6))) void plugin_log_to_stderr(int level, unsigned long subsystems,
                                                                const char *file, int line,
                                                                const char *format, ...);
/* A NULL logger is that one. */
enum net_result plugin_init(struct plugin *plugin, uint64_t communicator, net_logger logger);
/* Does nothing before v11. */
enum net_result plugin_finalize(struct plugin *plugin);

/* Fields that the version lacks get the values that NCCL assumes. */
enum net_result plugin_properties(const struct plugin *plugin, int device,
                                  struct net_properties_v12 *properties);

/* `handle` has NET_HANDLE_SIZE bytes. connect and accept give NULL until the comm is ready. */
enum net_result plugin_listen(const struct plugin *plugin, int device, void *handle,
                              void **listener);
enum net_result plugin_connect(const struct plugin *plugin, int device, void *handle,
                               void **sender);
enum net_result plugin_accept(const struct plugin *plugin, void *listener, void **receiver);

/* Sizes and counts that the version cannot express give NET_INVALID_ARGUMENT. */
enum net_result plugin_reg_mr(const struct plugin *plugin, void *comm, void *address, size_t size,
                              int type, void **region);
enum net_result plugin_isend(const struct plugin *plugin, void *sender, void *address, size_t size,
                             int tag, void *region, void **request);
/* The plugin sees *request, which must be NULL or NET_OPTIONAL_COMPLETION on entry. */
enum net_result plugin_irecv(const struct plugin *plugin, void *receiver, int count,
                             void **addresses, size_t *sizes, int *tags, void **regions,
                             void **request);

/* These two give NET_INVALID_USAGE if the plugin lacks the call. */
enum net_result plugin_reg_mr_dmabuf(const struct plugin *plugin, void *comm, void *address,
                                     size_t size, uint64_t offset, int fd, void **region);
enum net_result plugin_make_vdevice(const struct plugin *plugin, struct net_members_v12 members,
                                    int *device);

const char *plugin_result_name(enum net_result result);
