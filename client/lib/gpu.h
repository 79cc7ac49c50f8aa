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
    /* The allocations that were behind the range, in order; none if CUDA could not say. */
    struct gpu_identity {
        uint64_t end, id;
    } * identities;
    size_t identity_count;
    unsigned fd_count;
    int fds[FRAME_MAX_FDS];
};

/* The memory's dma-buf, if it has one, stays the caller's. */
struct gpu_export *gpu_export(const struct memory *memory, const struct device_info *device,
                              struct error *error);
void gpu_export_describe(struct gpu_export *export, Ferry__Region *message);
/* The same allocations are still behind that part of its range. */
bool gpu_export_is_current(const struct gpu_export *export, uint64_t start, uint64_t end);
/* They keep the memory alive, even once it has been freed. */
void gpu_export_close_files(struct gpu_export *export);
/* NULL is allowed. */
void gpu_export_free(struct gpu_export *export);

static inline bool gpu_export_has_identity(const struct gpu_export *export)
{
    return export->identity_count;
}
