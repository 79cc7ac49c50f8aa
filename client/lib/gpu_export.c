#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/gpu.h"

static bool gpu_check(int result, const char *doing, struct error *error)
{
    return result == CUDA_OK ||
           failed(error, ERROR_GPU, "cannot %s: %s", doing, cuda_error_name(result));
}

static void keep_fd(struct gpu_export *export, int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    export->fds[export->fd_count++] = fd;
}

static bool export_dmabuf(struct gpu_export *export, const struct cuda *cuda, uint64_t address,
                          size_t size, bool data_direct, struct error *error)
{
    /* The driver exports whole pages. */
    uint64_t page = (uint64_t)getpagesize(), lead = address % page;
    int fd;
    if (!gpu_check(cuda->export_range(&fd, address - lead, (lead + size + page - 1) / page * page,
                                      CUDA_RANGE_DMABUF_FD, data_direct ? CUDA_RANGE_OVER_PCIE : 0),
                   "export the GPU buffer as a dma-buf", error))
        return false;
    keep_fd(export, fd);
    export->has_dmabuf = true;
    export->dmabuf_offset = lead;
    return true;
}

static bool export_allocation(struct gpu_export *export, const struct cuda *cuda,
                              Ferry__GpuAllocation *allocation, struct error *error)
{
    uint64_t handle;
    int fd;
    if (cuda->vmm_retain(&handle, (void *)allocation->address) != CUDA_OK) {
        if (export->allocation_count > 1)
            return failed(error, ERROR_GPU,
                          "the GPU buffer spans several cudaMalloc allocations, which CUDA IPC "
                          "cannot join");
        allocation->legacy_handle =
            (ProtobufCBinaryData){sizeof export->legacy_handle, (uint8_t *)&export->legacy_handle};
        return gpu_check(cuda->ipc_export(&export->legacy_handle, allocation->address),
                         "share the GPU buffer through CUDA IPC", error);
    }
    int result = cuda->vmm_export(&fd, handle, CUDA_HANDLE_POSIX_FD, 0);
    cuda->vmm_release(handle);
    if (result == CUDA_OK)
        keep_fd(export, fd);
    return gpu_check(result, "share the GPU buffer, which may have been allocated as unshareable",
                     error);
}

/* The range query knows one allocation at a time, and a buffer may span several. */
static bool export_allocations(struct gpu_export *export, const struct cuda *cuda, uint64_t address,
                               size_t size, struct error *error)
{
    enum {
        ALLOCATIONS_MAX = FRAME_MAX_FDS - 1
    };
    export->allocations = calloc(ALLOCATIONS_MAX, sizeof(Ferry__GpuAllocation *));
    for (uint64_t at = address; at < address + size;) {
        if (export->allocation_count == ALLOCATIONS_MAX)
            return failed(error, ERROR_GPU, "the GPU buffer spans more than %d allocations",
                          ALLOCATIONS_MAX);
        Ferry__GpuAllocation *allocation = export->allocations ? malloc(sizeof *allocation) : NULL;
        size_t length;
        if (!allocation)
            return out_of_memory(error);
        ferry__gpu_allocation__init(export->allocations[export->allocation_count++] = allocation);
        if (!gpu_check(cuda->address_range(&allocation->address, &length, at),
                       "find the GPU buffer's allocation", error) ||
            !gpu_check(cuda->pointer_attribute(&allocation->id, CUDA_POINTER_BUFFER_ID, at),
                       "identify the GPU buffer's allocation", error) ||
            !export_allocation(export, cuda, allocation, error))
            return false;
        allocation->size = length;
        at = allocation->address + length;
    }
    return true;
}

static bool export_through_ipc(struct gpu_export *export, const struct cuda *cuda, uint64_t address,
                               size_t size, struct error *error)
{
    int ordinal;
    return gpu_check(cuda->pointer_attribute(&ordinal, CUDA_POINTER_DEVICE, address),
                     "find the buffer's GPU", error) &&
           gpu_check(cuda->device_uuid(export->uuid, ordinal), "identify the GPU", error) &&
           export_allocations(export, cuda, address, size, error);
}

static bool add_identity(struct gpu_export *export, const struct cuda *cuda, uint64_t *at)
{
    uint64_t base, id;
    size_t length;
    if (cuda->pointer_attribute(&id, CUDA_POINTER_BUFFER_ID, *at) != CUDA_OK ||
        cuda->address_range(&base, &length, *at) != CUDA_OK || base + length <= *at)
        return false;
    struct gpu_identity *grown =
        reallocarray(export->identities, export->identity_count + 1, sizeof *grown);
    if (!grown)
        return false;
    *at = base + length;
    export->identities = grown;
    grown[export->identity_count++] = (struct gpu_identity){*at, id};
    return true;
}

static void identify(struct gpu_export *export, const struct cuda *cuda, uint64_t at, uint64_t end)
{
    while (at < end && add_identity(export, cuda, &at)) {
    }
    if (at < end)
        export->identity_count = 0;
}

bool gpu_export_is_current(const struct gpu_export *export, uint64_t start, uint64_t end)
{
    const char *missing;
    const struct cuda *cuda = cuda_load(&missing);
    for (size_t i = 0; i < export->identity_count && start < end; i++) {
        const struct gpu_identity *identity = &export->identities[i];
        uint64_t id;
        if (identity->end <= start)
            continue;
        if (cuda->pointer_attribute(&id, CUDA_POINTER_BUFFER_ID, start) != CUDA_OK ||
            id != identity->id)
            return false;
        start = identity->end;
    }
    return start >= end;
}

static bool export_with_cuda(struct gpu_export *export, uint64_t address, size_t size,
                             const struct device_info *device, struct error *error)
{
    const char *missing;
    const struct cuda *cuda = cuda_load(&missing);
    bool by_dmabuf = device->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF;
    bool exported = by_dmabuf && export->has_dmabuf;
    if (!cuda)
        return exported || failed(error, ERROR_GPU, "cannot share GPU memory: %s", missing);
    /* Otherwise these calls could spoil a graph that another thread is capturing. */
    int mode = CUDA_CAPTURE_RELAXED;
    cuda->capture_mode_swap(&mode);
    if (!exported)
        exported = by_dmabuf
                       ? export_dmabuf(export, cuda, address, size, device->data_direct, error)
                       : export_through_ipc(export, cuda, address, size, error);
    if (exported)
        identify(export, cuda, address, address + size);
    cuda->capture_mode_swap(&mode);
    return exported;
}

static bool keep_given_dmabuf(struct gpu_export *export, int fd, uint64_t offset,
                              struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return failed(error, ERROR_GPU, "cannot keep the dma-buf: %s", strerror(errno));
    keep_fd(export, copy);
    export->has_dmabuf = true;
    export->dmabuf_offset = offset;
    return true;
}

struct gpu_export *gpu_export(const struct memory *memory, const struct device_info *device,
                              struct error *error)
{
    struct gpu_export *export = calloc(1, sizeof *export);
    int fd = memory->dmabuf_fd;
    if ((export || out_of_memory(error)) &&
        (fd < 0 || keep_given_dmabuf(export, fd, memory->dmabuf_offset, error)) &&
        export_with_cuda(export, (uintptr_t)memory->address, memory->size, device, error))
        return export;
    gpu_export_free(export);
    return NULL;
}

void gpu_export_describe(struct gpu_export *export, Ferry__Region *message)
{
    message->kind = FERRY__REGION__KIND__GPU;
    message->dmabuf = export->has_dmabuf;
    message->offset = export->dmabuf_offset;
    message->gpu_uuid = (ProtobufCBinaryData){sizeof export->uuid, export->uuid};
    message->n_allocations = export->allocation_count;
    message->allocations = export->allocations;
}

void gpu_export_close_files(struct gpu_export *export)
{
    while (export->fd_count)
        close(export->fds[--export->fd_count]);
}

void gpu_export_free(struct gpu_export *export)
{
    if (!export)
        return;
    gpu_export_close_files(export);
    free(export->identities);
    for (size_t i = 0; i < export->allocation_count; i++)
        free(export->allocations[i]);
    free(export->allocations);
    free(export);
}
