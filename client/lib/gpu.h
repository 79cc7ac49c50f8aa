/* The job's side of sharing GPU memory. Any thread.
 *
 * Only registering calls CUDA. On the data path a call could wait for NCCL's kernel, which waits
 * for this very plugin. */
#pragma once

#include "client/lib/client.h"
#include "common/cuda.h"
#include "common/frame.h"
#include "proto/client.pb-c.h"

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

/* The memory's dma-buf, if it has one, stays the caller's. */
struct gpu_export *gpu_export(const struct memory *memory, const struct device_info *device,
                              struct error *error);
void gpu_export_describe(struct gpu_export *export, Ferry__Region *message);
/* NULL is allowed. */
void gpu_export_free(struct gpu_export *export);
