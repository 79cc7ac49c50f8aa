/* The driver, its GPUs, and importing their memory. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/list.h"
#include "daemon/base/alloc.h"
#include "daemon/memory/gpu.h"
#include "tests/nic/cuda/driver.h"
#include "tests/nic/fabric/gpu.h"

/* A process can open a legacy handle only once. */
struct legacy {
    struct list in_all;
    struct cuda_ipc_handle handle;
    uint64_t address, size;
    unsigned users;
};

struct import {
    struct gpu_memory memory;
    struct legacy *legacy;
    uint64_t reserved, reserved_size;
    unsigned mapped;
    uint64_t sizes[GPU_PARTS_MAX];
};

static void *library;
static struct cuda cuda;
static struct gpu gpus[GPUS_MAX];
static int gpu_count;
static struct list legacies;

bool gpu_went_well(int result, const char *doing)
{
    const char *name = NULL;
    if (result == CUDA_OK)
        return true;
    cuda.error_name(result, &name);
    fprintf(stderr, "emulated NIC: cannot %s: %s (%d)\n", doing, name ?: "CUDA error", result);
    return false;
}

bool gpu_load(const char *driver, struct error *why)
{
    if (!(library = dlopen(driver, RTLD_NOW)))
        return failed(why, ERROR_SYSTEM, "cannot load the CUDA driver: %s", dlerror());
    driver_resolve(&cuda, library);
    if (!cuda.init || !gpu_went_well(cuda.init(0) ?: cuda.device_count(&gpu_count), "start CUDA"))
        return failed(why, ERROR_SYSTEM, "%s is not a working CUDA driver", driver);
    for (int i = 0; i < gpu_count && i < GPUS_MAX; i++) {
        gpus[i] = (struct gpu){.cuda = &cuda, .ordinal = i};
        cuda.device_uuid(gpus[i].uuid, i);
    }
    return true;
}

bool gpu_first_address(char address[32], struct error *why)
{
    int (*bus_id)(char *, int, int) = library ? dlsym(library, "cuDeviceGetPCIBusId") : NULL;
    if (!bus_id || bus_id(address, 32, 0) != CUDA_OK)
        return failed(why, ERROR_SYSTEM, "the CUDA driver does not tell where the GPU is");
    for (char *at = address; *at; at++)
        *at = (char)tolower(*at);
    return true;
}

int gpu_ordinal(const uint8_t uuid[CUDA_UUID_SIZE])
{
    for (int i = 0; i < gpu_count && i < GPUS_MAX; i++)
        if (memcmp(gpus[i].uuid, uuid, CUDA_UUID_SIZE) == 0)
            return i;
    return -1;
}

const struct cuda *gpu_use(const struct gpu *gpu)
{
    cuda.context_set(gpu->context);
    return &cuda;
}

static struct legacy *open_legacy(const struct cuda_ipc_handle *handle)
{
    LIST_EACH (struct legacy, known, &legacies, in_all)
        if (memcmp(&known->handle, handle, sizeof *handle) == 0)
            return known;
    uint64_t address, base;
    size_t size;
    if (!gpu_went_well(cuda.ipc_open(&address, *handle, CUDA_IPC_LAZY_PEER_ACCESS),
                       "open a CUDA IPC handle"))
        return NULL;
    struct legacy *legacy = NEW(struct legacy);
    *legacy = (struct legacy){.handle = *handle, .address = address};
    if (gpu_went_well(cuda.address_range(&base, &size, address), "measure imported memory"))
        legacy->size = base + size - address;
    list_append(&legacies, &legacy->in_all);
    return legacy;
}

static bool import_legacy(struct import *import, const struct gpu_range *range)
{
    if (!(import->legacy = open_legacy(&range->legacy_handle)))
        return false;
    import->legacy->users++;
    import->memory.address = import->legacy->address + range->lead;
    return range->lead + range->length <= import->legacy->size;
}

static bool import_parts(struct import *import, const struct gpu_range *range, const int *fds)
{
    uint64_t total = 0;
    for (unsigned i = 0; i < range->part_count; i++)
        total += import->sizes[i] = range->part_sizes[i];
    if (!gpu_went_well(cuda.vmm_reserve(&import->reserved, total, 0, 0, 0), "reserve addresses"))
        return false;
    import->reserved_size = total;
    import->memory.address = import->reserved + range->lead;
    for (uint64_t at = import->reserved; import->mapped < range->part_count;) {
        uint64_t handle, size = import->sizes[import->mapped];
        if (!gpu_went_well(cuda.vmm_import(&handle, (void *)(intptr_t)fds[import->mapped],
                                           CUDA_HANDLE_POSIX_FD),
                           "import a cuMem allocation"))
            return false;
        /* The mapping keeps the memory. */
        int result = cuda.vmm_map(at, size, 0, handle, 0);
        cuda.vmm_release(handle);
        if (!gpu_went_well(result, "map a cuMem allocation"))
            return false;
        import->mapped++;
        at += size;
    }
    struct cuda_access access = {CUDA_LOCATION_DEVICE, import->memory.gpu->ordinal,
                                 CUDA_ACCESS_READ_WRITE};
    return gpu_went_well(cuda.vmm_allow(import->reserved, total, &access, 1), "get access");
}

struct gpu_memory *gpu_import(const struct gpu_range *range, const int *fds)
{
    int ordinal = gpu_ordinal(range->uuid);
    struct gpu *gpu = ordinal < 0 ? NULL : &gpus[ordinal];
    if (!gpu || (!gpu->context &&
                 !gpu_went_well(cuda.context_retain(&gpu->context, ordinal), "make a context")))
        return NULL;
    gpu_use(gpu);
    struct import *import = NEW(struct import);
    import->memory.gpu = gpu;
    if (range->legacy ? import_legacy(import, range) : import_parts(import, range, fds))
        return &import->memory;
    gpu_release(&import->memory);
    return NULL;
}

void gpu_release(struct gpu_memory *memory)
{
    struct import *import = (struct import *)memory;
    gpu_use(memory->gpu);
    if (import->legacy && !--import->legacy->users) {
        cuda.ipc_close(import->legacy->address);
        list_remove(&import->legacy->in_all);
        free(import->legacy);
    }
    uint64_t at = import->reserved;
    for (unsigned i = 0; i < import->mapped; at += import->sizes[i++])
        cuda.vmm_unmap(at, import->sizes[i]);
    if (import->reserved_size)
        cuda.vmm_unreserve(import->reserved, import->reserved_size);
    free(import);
}
