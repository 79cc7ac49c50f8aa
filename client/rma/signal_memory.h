/* NCCL allocates its signal words so that no other process can import them. Where no NIC can take
 * them as a dma-buf either, they are moved. Any thread that has a CUDA context. */
#pragma once

#include "client/lib/client.h"

/* Unless the allocation can be shared as it is, this puts host memory with the same contents at its
 * address, and clears `on_gpu`. Whoever frees the address then frees that memory. */
bool signal_memory_make_reachable(struct memory *memory, struct error *error);
