/* A libcuda.so.1 that links the driver, so that a look-up finds the driver's calls through it, and
 * that replaces a few. It lets the NIC's process reach the memory behind a dma-buf or an imported
 * address. Any thread. */
#pragma once

#include "tests/nic/bus/message.h"

enum {
    INVALID_VALUE = 1
};

/* One allocation, where it is mapped in this process. */
struct allocation {
    uint64_t address, size;
    /* Of cuMem memory; -1 for legacy memory, which has the handle. */
    int fd;
    struct cuda_ipc_handle handle;
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a function. */
#define DECLARE(name, symbol, ...) int shim_##name(__VA_ARGS__) __asm__(symbol);
CUDA_CALLS(DECLARE)
#undef DECLARE

#pragma GCC visibility push(hidden)
const struct cuda *shim_driver(void);
/* Finds imported memory, which the driver will not export again. The caller closes the fd. */
bool imports_find(uint64_t address, struct allocation *found);
#pragma GCC visibility pop
