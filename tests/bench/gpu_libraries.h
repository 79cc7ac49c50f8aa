/* The calls of CUDA's driver and of NCCL that the all-reduce timer makes, loaded at run time so
 * that building needs neither. Each returns 0 for success. Any thread; loading fails the program.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    STREAM_NON_BLOCKING = 1,
    NCCL_UINT32 = 3,
    NCCL_FLOAT = 7,
    NCCL_SUM = 0,
    NCCL_SYMMETRIC = 1,
};

struct driver {
    int (*init)(unsigned flags);
    int (*device_name)(char *name, int size, int device);
    int (*context_retain)(void **context, int device);
    int (*context_set)(void *context);
    int (*allocate)(void **address, size_t size);
    int (*stream_create)(void **stream, unsigned flags);
    int (*stream_wait)(void *stream);
    int (*upload)(void *to, const void *from, size_t size, void *stream);
    int (*download)(void *to, const void *from, size_t size, void *stream);
};

struct nccl_id {
    char bytes[128];
};

typedef int nccl_reduction(const void *input, void *output, size_t count, int type, int operation,
                           void *communicator, void *stream);

struct nccl {
    int (*version)(int *version);
    int (*new_id)(struct nccl_id *id);
    int (*join)(void **communicator, int ranks, struct nccl_id id, int rank);
    nccl_reduction *all_reduce, *reduce_scatter;
    /* These two are NULL in an NCCL that lacks them. */
    int (*allocate)(void **address, size_t size);
    int (*add_window)(void *communicator, void *address, size_t size, void **window, int flags);
    const char *(*last_error)(void *communicator);
    void *library;
};

struct driver driver_load(void);
/* Each file is a separate NCCL, with its own host id, settings and plugin. */
struct nccl nccl_load(const char *path);
