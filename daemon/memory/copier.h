/* Copies between GPUs and staging memory on a thread of its own, because any CUDA call may block.
 * The control thread starts and stops it; any thread submits. */
#pragma once

#include "common/list.h"
#include "daemon/base/mailbox.h"
#include "daemon/memory/gpu.h"
#include "daemon/memory/small_copy.h"

/* The copier's from copier_submit until `finished` runs on the owner of `reply_to`. */
struct gpu_copy {
    struct message message;
    struct gpu *gpu;
    bool to_gpu;
    uint64_t gpu_address;
    /* Pinned, except in a copy to the GPU of less than SMALL_COPY_LIMIT. */
    void *host;
    size_t size;
    struct mailbox *reply_to;
    void (*finished)(struct message *message);
    /* CUDA_OK, or what went wrong. */
    int result;

    struct copier *copier;
    struct list in_stream;
    void *event;
};

/* When idle, it polls for `spin` nanoseconds before it sleeps. */
struct copier *copier_start(uint64_t spin, struct error *why);
/* No copy may be unfinished. */
void copier_stop(struct copier *copier);
void copier_submit(struct copier *copier, struct gpu_copy *copy);
