/* A range of a client's memory that the daemon can reach, and its registrations with NICs.
 *
 * The control thread owns a region. Importing, registering and freeing may block, so it lends the
 * region to another thread for them, one at a time for each client. Workers only read it. */
#pragma once

#include <sys/types.h>

#include "common/list.h"
#include "daemon/base/map.h"
#include "daemon/fabric/fabric.h"
#include "proto/client.pb-c.h"

enum mechanism {
    MECHANISM_HOST_MAPPED,
    MECHANISM_HOST_BOUNCE,
    MECHANISM_GPU_DMABUF,
    MECHANISM_GPU_PEERMEM,
    MECHANISM_GPU_STAGED,
    /* The daemon's own pinned buffers, through which staged memory passes. */
    MECHANISM_STAGING_POOL,
};

/* Whose memory it is. */
struct memory_owner {
    pid_t pid;
    uid_t uid;
    /* -1 if the process is not visible from the daemon's PID namespace. */
    int pidfd;
    /* struct gpu_import, by allocation. */
    struct map gpu_imports;
};

struct region {
    uint32_t id;
    enum mechanism mechanism;
    uint64_t length;
    /* It has the plugin's copies of small sends, and none of the job's own memory. */
    bool holds_copies;
    /* Its first byte, if the CPU can reach it: only through guard.h. */
    uint8_t *host;
    /* Its first byte in the daemon's CUDA address space, if it was imported there. */
    uint64_t gpu_address;
    struct gpu *gpu;
    struct fabric_memory memory;

    void *mapping;
    size_t mapping_length;
    struct gpu_mapping *gpu_mapping;
    struct list in_client;
    unsigned nic_count;
    /* By NIC; unused where workers register for themselves. */
    struct fabric_mr *mrs[];
};

struct region *region_new(uint32_t id, uint64_t length, unsigned nic_count);
/* Takes the way in region->way. A dma-buf must have passed dmabuf_check. The fds stay the
 * caller's. */
bool region_import(struct region *region, struct memory_owner *owner, const Ferry__Region *request,
                   const int *fds, unsigned fd_count, struct error *why);
bool region_make_staging_pool(struct region *region, struct gpu *gpu, struct error *why);
/* Does nothing if that is done already, or is not this thread's to do. */
bool region_register(struct region *region, unsigned nic, struct fabric_domain *domain,
                     struct error *why);
void region_free(struct region *region, struct memory_owner *owner);

/* Checks that the request's range lies within the dma-buf. */
bool dmabuf_check(int fd, const Ferry__Region *request, struct error *why);

static inline bool mechanism_is_gpu_direct(enum mechanism mechanism)
{
    return mechanism == MECHANISM_GPU_DMABUF || mechanism == MECHANISM_GPU_PEERMEM;
}

static inline bool region_is_on_nics(const struct region *region)
{
    return region->mechanism != MECHANISM_GPU_STAGED;
}
