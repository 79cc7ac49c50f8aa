/* The job's side of sharing GPU memory. Any thread; the current CUDA context is left as found.
 *
 * Nothing here waits for the device, since NCCL's kernels may be spinning on this very plugin. */
#pragma once

#include "client/lib/error.h"
#include "proto/client.pb-c.h"
#include "proto/cuda.h"
#include "proto/frame.h"

/* All that a daemon needs to reach a range, kept so that its successor can be told too. */
struct gpu_export {
    uint8_t uuid[CUDA_UUID_SIZE];
    /* Where small copies to it go, if it is staged. */
    struct gpu_stream *stream;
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

/* The current context's stream, which lasts as long as the process. */
struct gpu_stream *gpu_stream(const struct cuda *cuda, struct error *error);
/* `*event` starts as NULL, and may serve one copy after another. */
bool gpu_start_copy(const struct gpu_export *export, uint64_t to, const void *from, size_t size,
                    void **event, struct error *error);
bool gpu_copy_is_done(void *event, bool *done, struct error *error);
/* Gives up after a second. */
void gpu_await_copy(void *event);
void gpu_free_event(void *event);

/* True if `result` is CUDA_OK; otherwise `error` says what was being done. */
bool gpu_check(int result, const char *doing, struct error *error);
