/* What the stand-in libibverbs asks of the CUDA shim, in the place of nvidia_peermem. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A dma-buf of exactly this range, which the caller closes; -1 if it is not GPU memory. */
int emulated_peermem_export(uint64_t address, size_t length);
