/* Ranks and daemons on the fake CUDA driver. */
#pragma once

#include "tests/integration/fake_cuda/fake_cuda.h"
#include "tests/integration/scene.h"

/* For its next start. It numbers the GPUs unlike its jobs. */
struct ferryd *with_fake_gpus(struct ferryd *ferryd);

/* In a rank: makes that GPU's context current. Allocating takes GPU 0 if none is. */
void gpu_choose(int ordinal);
/* Of `parts` equal allocations side by side. Free it with buffer_free. */
struct buffer gpu_buffer(enum fake_memory kind, size_t size, unsigned parts);
/* One legacy allocation, and a run of three VMM allocations. */
extern const struct memory_kind legacy_memory, vmm_memory;
