/* The plugin, in the newest ABI's terms. versions.c adapts it to the older ones. */
#pragma once

#include <assert.h>

#include "client/lib/client.h"
#include "client/nccl/abi.h"

/* What NCCL says of a communicator, from v11. */
struct communicator {
    int traffic_class;
    /* Forks between the first process and the one that made it. */
    unsigned generation;
    struct owner owner;
};

static_assert(
    offsetof(struct communicator, traffic_class) == 0,
    "NCCL's own RMA code, from 2.29.7, takes a context's first int for its traffic class");

enum net_result ferry_init(void **context, uint64_t communicator, struct net_config *config,
                           net_logger logger, net_profiler profiler);
enum net_result ferry_finalize(void *context);
enum net_result ferry_devices(int *count);
enum net_result ferry_properties(int device, struct net_properties_v12 *properties);
/* The same with the NIC's plain name, for an NCCL that has no other use for it. */
enum net_result ferry_plain_properties(int device, struct net_properties_v12 *properties);
/* As ferry_properties, for the other tables: it says nothing of how NCCL counts net devices. */
enum net_result ferry_peek_properties(int device, struct net_properties_v12 *properties);
enum net_result ferry_join_devices(int *device, const int *members, int count);

/* `context` may be NULL. */
enum net_result ferry_listen(void *context, int device, void *handle, void **listener);
enum net_result ferry_connect(const void *context, int traffic_class, int device, void *handle,
                              void **sender);
enum net_result ferry_accept(void *listener, void **receiver);
enum net_result ferry_close(void *comm);
enum net_result ferry_close_listener(void *listener);

enum net_result ferry_register(void *comm, void *address, size_t size, int type, void **region);
enum net_result ferry_register_dmabuf(void *comm, void *address, size_t size, int type,
                                      uint64_t offset, int fd, void **region);
enum net_result ferry_deregister(void *comm, void *region);

enum net_result ferry_send(void *sender, void *address, size_t size, int tag, void *region,
                           void **request);
enum net_result ferry_receive(void *receiver, int count, void **addresses, size_t *sizes, int *tags,
                              void **regions, void **request);
enum net_result ferry_flush(void *receiver, int count, void **addresses, int *sizes, void **regions,
                            void **request);
enum net_result ferry_test(void *request, int *done, int *sizes);
