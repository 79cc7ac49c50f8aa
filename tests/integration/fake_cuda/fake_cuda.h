/* A libcuda.so.1 with two GPUs made of shared memory. Any thread.
 *
 * It returns errors where the driver would. Where the driver would corrupt memory, wait for the
 * device or leak, it aborts, and says why. The CPU cannot touch a GPU address, and a copy happens
 * only when its event has been polled a few times.
 *
 *   FAKE_CUDA_REVERSED   numbers the GPUs the other way round
 *   FAKE_CUDA_PEERMEM    imported addresses can be touched, so that a NIC can pin them
 *   FAKE_CUDA_TROUBLES   a directory. While it has a file called "hung" or "not-ready", that is how
 *                        the driver starts; with "full", no context can be made. */
#pragma once

#include <stdbool.h>

#include "common/cuda.h"

#define DECLARE(name, symbol, ...) int fake_##name(__VA_ARGS__) __asm__(symbol);
CUDA_CALLS(DECLARE)
#undef DECLARE

enum fake_memory {
    FAKE_LEGACY,
    FAKE_VMM,
    FAKE_VMM_UNSHAREABLE,
    /* Its handle names nothing. */
    FAKE_LEGACY_BAD_HANDLE,
    /* Its owner is told that it is twice as long as it is. */
    FAKE_LEGACY_BAD_SIZE,
    FAKE_VMM_BAD_FD,
};

/* Allocates `count` parts side by side on the current context's GPU. */
uint64_t fake_gpu_allocate(enum fake_memory kind, size_t part_size, unsigned count);
void fake_gpu_free(uint64_t address);
/* As if a single part were freed, and the next allocation got its address. */
void fake_gpu_renew(uint64_t address);
/* Where a test can reach the bytes. */
void *fake_gpu_bytes(uint64_t address);
/* How many processes map a legacy allocation. */
unsigned fake_gpu_mappers(uint64_t address);
/* Copies that this process has started. */
unsigned fake_gpu_copies(void);
