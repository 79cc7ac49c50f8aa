/* The real driver's calls, where libcuda.so.1 may be the shim. */
#pragma once

#include <dlfcn.h>

#include "common/cuda.h"

/* The name under which a fabric offers the driver. */
#define DRIVER_LIBRARY "libcuda-driver.so"

static inline void driver_resolve(struct cuda *cuda, void *library)
{
#define RESOLVE(name, symbol, ...) cuda->name = (__typeof__(cuda->name))dlsym(library, symbol);
    CUDA_CALLS(RESOLVE)
#undef RESOLVE
}
