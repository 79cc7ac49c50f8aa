/* Small copies to a GPU. The driver makes these on the GPU's compute engine, where they wait out
 * the job's time slice, 2 ms or more; but a copy of rows that lie apart goes to a copy engine.
 *
 * The job cannot make them itself. While one of its threads frees memory or loads a kernel, its
 * copies wait for NCCL's kernel, which waits for them.
 *
 * The copier's thread owns all this, and has entered the GPU. */
#pragma once

#include "daemon/memory/gpu.h"

enum {
    SMALL_COPY_LIMIT = 32 << 10,
    /* So many may be unfinished on a stream. */
    SMALL_COPY_SLOTS = 16,
};

/* Pinned memory in which one stream's copies are laid out. It starts as all zeroes. */
struct small_copies {
    uint8_t *slots;
    unsigned next;
};

/* Returns CUDA_OK or an error. It is done with `from` when it returns. */
int small_copy_start(struct small_copies *copies, const struct cuda *cuda, uint64_t to,
                     const uint8_t *from, size_t size, void *stream);
void small_copies_free(struct small_copies *copies, const struct cuda *cuda);
