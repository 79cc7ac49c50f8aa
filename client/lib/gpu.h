/* The job's side of sharing GPU memory. Any thread.
 *
 * Only registering calls CUDA. On the data path a call could wait for NCCL's kernel, which waits
 * for this very plugin. */
#pragma once

#include "client/lib/error.h"
#include "proto/client.pb-c.h"
#include "proto/cuda.h"
#include "proto/frame.h"

/* All that a daemon needs to reach a range, kept so that its successor can be told too. */
struct gpu_export {
    uint8_t uuid[CUDA_UUID_SIZE];
    bool has_dmabuf;
    uint64_t dmabuf_offset;
    struct cuda_ipc_handle legacy_handle;
    size_t allocation_count;
    Ferry__GpuAllocation **allocations;
    unsigned fd_count;
    int fds[FRAME_MAX_FDS];
};

/* `dmabuf_fd` may be -1, and stays the caller's. */
struct gpu_export *gpu_export(uint64_t address, size_t size, int dmabuf_fd, uint64_t dmabuf_offset,
                              Ferry__GpuWay way, struct error *error);
void gpu_export_describe(struct gpu_export *export, Ferry__Region *message);
/* NULL is allowed. */
void gpu_export_free(struct gpu_export *export);
