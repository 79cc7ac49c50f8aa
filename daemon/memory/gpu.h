/* The node's GPUs, as far as the daemon uses them. A CUDA context takes hundreds of MiB of a GPU's
 * memory, so one exists only for a GPU that has been opened. These calls may block; any thread but
 * a worker. A gpu lives as long as the process. */
#pragma once

#include "common/cuda.h"
#include "common/error.h"

enum {
    GPUS_MAX = 32
};

struct gpu {
    const struct cuda *cuda;
    int ordinal;
    uint8_t uuid[CUDA_UUID_SIZE];
    void *context;
};

/* These two make no context. `why` is set if there are none. */
int gpus_found(struct error *why);
bool gpu_has_dmabuf(int ordinal);

/* By UUID, since ordinals differ between processes. */
struct gpu *gpu_open(const uint8_t *uuid, size_t uuid_size, struct error *why);
struct gpu *gpu_open_ordinal(int ordinal, struct error *why);
bool gpu_open_all(struct error *why);
/* Makes its context current on this thread. */
void gpu_enter(const struct gpu *gpu);
bool gpu_pin(struct gpu *gpu, void *memory, size_t size, struct error *why);
void gpu_unpin(struct gpu *gpu, void *memory);

/* True if `result` is CUDA_OK; otherwise `why` says what was being done and what went wrong. */
bool gpu_check(int result, const char *doing, struct error *why);
