/* The way to the driver, and the entry-point look-up by which the CUDA runtime and NCCL go. */
#include <pthread.h>
#include <string.h>

#include "tests/nic/cuda/driver.h"
#include "tests/nic/cuda/shim.h"

int cuGetProcAddress(const char *symbol, void **function, int version, uint64_t flags);
int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags,
                        int *status);

enum {
    NOT_FOUND = 500,
    FIRST_WITH_STATUS = 12000,
};

static struct cuda driver;
static __typeof__(cuGetProcAddress) *look_up;
static __typeof__(cuGetProcAddress_v2) *look_up_v2;

static void load(void)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY);
    driver_resolve(&driver, library);
    look_up = dlsym(library, "cuGetProcAddress");
    look_up_v2 = dlsym(library, "cuGetProcAddress_v2");
}

const struct cuda *shim_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &driver;
}

/* Each of these has had one prototype, apart from the look-up itself. */
static int replace(int result, const char *symbol, void **function, int version)
{
    const struct {
        const char *symbol;
        void *function;
    } replacements[] = {
        {"cuGetProcAddress",
         version < FIRST_WITH_STATUS ? (void *)cuGetProcAddress : (void *)cuGetProcAddress_v2},
        {"cuMemGetHandleForAddressRange", shim_export_range},
        {"cuIpcOpenMemHandle", shim_ipc_open},
        {"cuIpcCloseMemHandle", shim_ipc_close},
        {"cuMemImportFromShareableHandle", shim_vmm_import},
        {"cuMemCreate", shim_vmm_create},
        {"cuMemExportToShareableHandle", shim_vmm_export},
        {"cuMemRelease", shim_vmm_release},
        {"cuMemMap", shim_vmm_map},
        {"cuMemUnmap", shim_vmm_unmap},
    };
    for (size_t i = 0; i < sizeof replacements / sizeof *replacements; i++)
        if (result == CUDA_OK && *function && strcmp(symbol, replacements[i].symbol) == 0)
            *function = replacements[i].function;
    return result;
}

int cuGetProcAddress(const char *symbol, void **function, int version, uint64_t flags)
{
    shim_driver();
    return replace(look_up ? look_up(symbol, function, version, flags) : NOT_FOUND, symbol,
                   function, version);
}

int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags,
                        int *status)
{
    shim_driver();
    return replace(look_up_v2 ? look_up_v2(symbol, function, version, flags, status) : NOT_FOUND,
                   symbol, function, version);
}
