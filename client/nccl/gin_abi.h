/* NCCL's ABI for one-sided traffic, on LP64. Plain types; any thread.
 *
 * Version 11 serves NCCL 2.28.7 to 2.29. Version 13 serves the later ones, as GIN and as RMA. */
#pragma once

#include <stdbool.h>

#include "client/nccl/abi.h"

enum {
    /* The device type with which a thread of NCCL's turns what kernels ask for into these calls. */
    GIN_DEVICE_PROXY = 2,
    /* A registration's flags. */
    GIN_STRICT_ORDER = 1,
    GIN_NEVER_RESET = 2,
    /* A signal's operation. */
    GIN_INCREMENT = 1,
    GIN_ADD = 2,
};

struct gin_config {
    int signals, counters, contexts, queue_depth, traffic_class;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): these declare members. */
#define GIN_FIRST_MEMBERS(properties_type)                                                         \
    const char *name;                                                                              \
    enum net_result (*init)(void **context, uint64_t communicator, net_logger logger);             \
    enum net_result (*devices)(int *count);                                                        \
    enum net_result (*get_properties)(int device, properties_type *properties);                    \
    enum net_result (*listen)(void *context, int device, void *handle, void **listener);           \
    enum net_result (*connect)(void *context, void **handles, int ranks, int rank, void *listener, \
                               void **group)

#define GIN_MIDDLE_MEMBERS                                                                       \
    enum net_result (*reg_mr)(void *group, void *address, size_t size, int type, uint64_t flags, \
                              void **window, void **window_for_gpu);                             \
    enum net_result (*reg_mr_dmabuf)(void *group, void *address, size_t size, int type,          \
                                     uint64_t offset, int fd, uint64_t flags, void **window,     \
                                     void **window_for_gpu);                                     \
    enum net_result (*dereg_mr)(void *group, void *window);                                      \
    enum net_result (*destroy_context)(void *set);                                               \
    enum net_result (*close_group)(void *group);                                                 \
    enum net_result (*close_listen)(void *listener)

#define GIN_LAST_MEMBERS                                             \
    enum net_result (*test)(void *group, void *request, int *done);  \
    enum net_result (*progress)(void *set);                          \
    enum net_result (*query_last_error)(void *set, bool *has_error); \
    enum net_result (*finalize)(void *context)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A group stands for its one set of one context. */
struct gin_table_v11 {
    GIN_FIRST_MEMBERS(struct net_properties_v11);
    enum net_result (*create_context)(void *group, int signals, int counters, void **set,
                                      struct net_device_handle **on_gpu);
    GIN_MIDDLE_MEMBERS;
    enum net_result (*iput)(void *group, uint64_t from_offset, void *from, size_t size,
                            uint64_t to_offset, void *to, uint32_t rank, void **request);
    enum net_result (*iput_signal)(void *group, uint64_t from_offset, void *from, size_t size,
                                   uint64_t to_offset, void *to, uint32_t rank,
                                   uint64_t signal_offset, void *signals, uint64_t value,
                                   uint32_t operation, void **request);
    GIN_LAST_MEMBERS;
};

struct gin_table_v13 {
    GIN_FIRST_MEMBERS(struct net_properties_v12);
    enum net_result (*create_context)(void *group, struct gin_config *config, void **set,
                                      struct net_device_handle **on_gpu);
    GIN_MIDDLE_MEMBERS;
    enum net_result (*iput)(void *set, int context, uint64_t from_offset, void *from, size_t size,
                            uint64_t to_offset, void *to, uint32_t rank, void **request);
    enum net_result (*iput_signal)(void *set, int context, uint64_t from_offset, void *from,
                                   size_t size, uint64_t to_offset, void *to, uint32_t rank,
                                   uint64_t signal_offset, void *signals, uint64_t value,
                                   uint32_t operation, void **request);
    enum net_result (*iget)(void *set, int context, uint64_t from_offset, void *from, size_t size,
                            uint64_t to_offset, void *to, uint32_t rank, void **request);
    enum net_result (*iflush)(void *set, int context, void *window, uint32_t rank, void **request);
    GIN_LAST_MEMBERS;
};

_Static_assert(sizeof(struct gin_table_v11) == 152 && offsetof(struct gin_table_v11, iput) == 104,
               "as NCCL expects");
_Static_assert(sizeof(struct gin_table_v13) == 168 && offsetof(struct gin_table_v13, iput) == 104,
               "as NCCL expects");
