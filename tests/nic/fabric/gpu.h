/* GPU memory, as the NICs reach it: imported into this process, and copied with the driver. A GPU
 * gets a context here when its memory is first registered. */
#pragma once

#include "common/error.h"
#include "tests/nic/bus/message.h"

enum {
    /* The most that is moved in one go. */
    STEP_BYTES = 256 << 10
};

struct gpu_memory {
    struct gpu *gpu;
    uint64_t address;
};

/* The command thread, before any of the rest. */
bool gpu_load(const char *driver, struct error *why);
/* Such as "0000:1b:00.0". */
bool gpu_first_address(char address[32], struct error *why);
/* -1 if there is no such GPU. */
int gpu_ordinal(const uint8_t uuid[CUDA_UUID_SIZE]);
/* The command thread. `fds` are those of the range's cuMem allocations. */
struct gpu_memory *gpu_import(const struct gpu_range *range, const int *fds);
void gpu_release(struct gpu_memory *memory);

/* Any thread. They return when the copy is over. With `by_lines`, the last 8 bytes of each aligned
 * 128 land after the rest, as LL128 needs. */
bool gpu_write(const struct gpu_memory *memory, uint64_t offset, const void *bytes, size_t size,
               bool by_lines);
bool gpu_read(const struct gpu_memory *memory, uint64_t offset, void *bytes, size_t size);

/* For gpu_copy.c. The first makes the GPU's context current. */
const struct cuda *gpu_use(const struct gpu *gpu);
bool gpu_went_well(int result, const char *doing);
