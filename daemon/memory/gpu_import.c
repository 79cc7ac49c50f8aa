#include "daemon/memory/gpu_import.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

struct gpu_import {
    uint64_t id;
    struct gpu *gpu;
    unsigned users;
    bool legacy;
    /* Legacy memory has an address and a size; VMM memory has a handle, which mappings map. */
    uint64_t address, handle;
    size_t size;
};

struct gpu_mapping {
    struct gpu *gpu;
    uint64_t reserved;
    size_t reserved_size;
    unsigned count;
    struct {
        struct gpu_import *import;
        size_t mapped_size;
    } parts[];
};

static atomic_uint import_count;

unsigned gpu_import_count(void)
{
    return import_count;
}

static bool open_legacy(struct gpu_import *import, const ProtobufCBinaryData *bytes,
                        struct error *why)
{
    const struct cuda *cuda = import->gpu->cuda;
    struct cuda_ipc_handle handle;
    uint64_t base;
    if (bytes->len != sizeof handle)
        return failed(why, ERROR_GPU, "the CUDA IPC handle has the wrong size");
    memcpy(&handle, bytes->data, sizeof handle);
    if (!gpu_check(cuda->ipc_open(&import->address, handle, CUDA_IPC_LAZY_PEER_ACCESS),
                   "open the CUDA IPC handle", why))
        return false;
    /* The driver's size, not the client's: a copy out of bounds would ruin the shared context. */
    if (cuda->address_range(&base, &import->size, import->address) == CUDA_OK)
        import->size -= import->address - base;
    return true;
}

static struct gpu_import *take_import(struct gpu *gpu, struct map *imports,
                                      const Ferry__GpuAllocation *allocation, int fd,
                                      struct error *why)
{
    bool legacy = allocation->legacy_handle.len;
    struct gpu_import *import = map_get(imports, allocation->id);
    if (!allocation->id || (import && (import->gpu != gpu || import->legacy != legacy))) {
        error_set(why, ERROR_BAD_REQUEST, "the GPU allocation's id is not valid");
        return NULL;
    }
    if (!import) {
        struct gpu_import opened = {.id = allocation->id, .gpu = gpu, .legacy = legacy};
        if (legacy ? !open_legacy(&opened, &allocation->legacy_handle, why)
                   : !gpu_check(gpu->cuda->vmm_import(&opened.handle, (void *)(intptr_t)fd,
                                                      CUDA_HANDLE_POSIX_FD),
                                "import the GPU allocation", why))
            return NULL;
        import = alloc_copy(&opened, sizeof opened);
        map_put(imports, import->id, import);
        import_count++;
    }
    import->users++;
    return import;
}

static void drop_import(struct gpu_import *import, struct map *imports)
{
    if (--import->users)
        return;
    if (import->legacy)
        import->gpu->cuda->ipc_close(import->address);
    else
        import->gpu->cuda->vmm_release(import->handle);
    map_remove(imports, import->id);
    import_count--;
    free(import);
}

/* The allocations' total size, if they follow one another and cover the range; otherwise 0. */
static uint64_t covering_size(const Ferry__Region *request)
{
    if (!request->n_allocations)
        return 0;
    uint64_t start = request->allocations[0]->address, end = start;
    for (size_t i = 0; i < request->n_allocations; i++) {
        const Ferry__GpuAllocation *allocation = request->allocations[i];
        if (allocation->address != end || !allocation->size ||
            (allocation->legacy_handle.len && request->n_allocations > 1) ||
            __builtin_add_overflow(end, allocation->size, &end))
            return 0;
    }
    bool covers = request->address >= start && request->address < end &&
                  request->length <= end - request->address;
    return covers ? end - start : 0;
}

static bool map_side_by_side(struct gpu_mapping *mapping, const Ferry__Region *request,
                             uint64_t size, struct error *why)
{
    const struct cuda *cuda = mapping->gpu->cuda;
    if (!gpu_check(cuda->vmm_reserve(&mapping->reserved, size, 0, 0, 0), "reserve GPU addresses",
                   why))
        return false;
    mapping->reserved_size = size;
    uint64_t at = mapping->reserved;
    for (unsigned i = 0; i < mapping->count; i++) {
        size_t part = request->allocations[i]->size;
        if (!gpu_check(cuda->vmm_map(at, part, 0, mapping->parts[i].import->handle, 0),
                       "map the GPU allocation", why))
            return false;
        mapping->parts[i].mapped_size = part;
        at += part;
    }
    struct cuda_access access = {CUDA_LOCATION_DEVICE, mapping->gpu->ordinal,
                                 CUDA_ACCESS_READ_WRITE};
    return gpu_check(cuda->vmm_allow(mapping->reserved, size, &access, 1),
                     "get access to the GPU allocation", why);
}

static bool fill(struct gpu_mapping *mapping, struct map *imports, const Ferry__Region *request,
                 const int *fds, unsigned fd_count, uint64_t *address, struct error *why)
{
    uint64_t size = covering_size(request);
    if (!size)
        return failed(why, ERROR_GPU, "the GPU allocations do not cover the range");
    for (unsigned i = 0; i < request->n_allocations; i++) {
        mapping->parts[i].import = take_import(mapping->gpu, imports, request->allocations[i],
                                               i < fd_count ? fds[i] : -1, why);
        if (!mapping->parts[i].import)
            return false;
        mapping->count++;
    }
    const struct gpu_import *first = mapping->parts[0].import;
    uint64_t lead = request->address - request->allocations[0]->address;
    if (first->legacy) {
        *address = first->address + lead;
        return lead + request->length <= first->size ||
               failed(why, ERROR_GPU, "the range runs past the end of its GPU allocation");
    }
    bool mapped = map_side_by_side(mapping, request, size, why);
    *address = mapping->reserved + lead;
    return mapped;
}

struct gpu_mapping *gpu_mapping_open(struct gpu *gpu, struct map *imports,
                                     const Ferry__Region *request, const int *fds,
                                     unsigned fd_count, uint64_t *address, struct error *why)
{
    struct gpu_mapping *mapping =
        alloc_zeroed(1, sizeof *mapping + request->n_allocations * sizeof mapping->parts[0]);
    mapping->gpu = gpu;
    gpu_enter(gpu);
    if (fill(mapping, imports, request, fds, fd_count, address, why))
        return mapping;
    gpu_mapping_close(mapping, imports);
    return NULL;
}

void gpu_mapping_close(struct gpu_mapping *mapping, struct map *imports)
{
    const struct cuda *cuda = mapping->gpu->cuda;
    uint64_t at = mapping->reserved;
    gpu_enter(mapping->gpu);
    for (unsigned i = 0; i < mapping->count; i++) {
        if (mapping->parts[i].mapped_size)
            cuda->vmm_unmap(at, mapping->parts[i].mapped_size);
        at += mapping->parts[i].mapped_size;
        drop_import(mapping->parts[i].import, imports);
    }
    if (mapping->reserved_size)
        cuda->vmm_unreserve(mapping->reserved, mapping->reserved_size);
    free(mapping);
}
