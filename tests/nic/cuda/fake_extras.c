/* Two calls that the emulator needs of a driver and Ferry does not, for the fake. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/nic/cuda/driver.h"

int cuDeviceGetPCIBusId(char *address, int size, int device);
int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags,
                        int *status);

/* FAKE_CUDA_BUS_ID names the real PCI function that plays the GPU. */
int cuDeviceGetPCIBusId(char *address, int size, int device)
{
    const char *given = getenv("FAKE_CUDA_BUS_ID");
    snprintf(address, size, "%s", given ?: "");
    return !given || device;
}

int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags,
                        int *status)
{
    char newer[128];
    void *self = dlopen(DRIVER_LIBRARY, RTLD_LAZY);
    (void)version, (void)flags;
    snprintf(newer, sizeof newer, "%s_v2", symbol);
    *function = dlsym(self, newer) ?: dlsym(self, symbol);
    if (status)
        *status = !*function;
    return CUDA_OK;
}
