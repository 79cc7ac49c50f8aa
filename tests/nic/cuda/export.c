/* A real dma-buf cannot be read without a device. So the export gives an empty file of the right
 * size, and tells the NIC's process how to import what it stands for. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/nic/cuda/peermem.h"
#include "tests/nic/cuda/shim.h"

static int share_own(const struct cuda *cuda, uint64_t address, struct allocation *allocation)
{
    uint64_t handle;
    size_t size = 0;
    int result = cuda->address_range(&allocation->address, &size, address);
    allocation->size = size;
    allocation->fd = -1;
    if (result != CUDA_OK)
        return result;
    if (cuda->vmm_retain(&handle, (void *)allocation->address) != CUDA_OK)
        return cuda->ipc_export(&allocation->handle, allocation->address);
    result = cuda->vmm_export(&allocation->fd, handle, CUDA_HANDLE_POSIX_FD, 0);
    cuda->vmm_release(handle);
    return result;
}

static int describe(uint64_t address, struct gpu_range *range, struct fds *fds)
{
    const struct cuda *cuda = shim_driver();
    for (uint64_t at = address; at < address + range->length;) {
        struct allocation allocation = {0};
        if (range->legacy || range->part_count == GPU_PARTS_MAX)
            return INVALID_VALUE;
        int result = imports_find(at, &allocation) ? CUDA_OK : share_own(cuda, at, &allocation);
        if (result != CUDA_OK)
            return result;
        if (allocation.fd >= 0)
            fds->fds[fds->count++] = allocation.fd;
        else if (range->part_count)
            return INVALID_VALUE;
        if (!range->part_count)
            range->lead = address - allocation.address;
        range->legacy = allocation.fd < 0;
        range->legacy_handle = allocation.handle;
        range->part_sizes[range->part_count++] = allocation.size;
        at = allocation.address + allocation.size;
    }
    return CUDA_OK;
}

static int export(int *fd, uint64_t address, size_t length)
{
    const struct cuda *cuda = shim_driver();
    struct message message = {.command = EXPORT_GPU_MEMORY, .gpu.length = length};
    int ordinal, result = cuda->pointer_attribute(&ordinal, CUDA_POINTER_DEVICE, address);
    if (result != CUDA_OK)
        return result;
    int file = memfd_create("dmabuf", MFD_CLOEXEC);
    struct fds fds = {1, {file}};
    result = cuda->device_uuid(message.gpu.uuid, ordinal) ?: describe(address, &message.gpu, &fds);
    /* The lock goes with the last copy of the descriptor, which is how the NIC learns of that. */
    if (result == CUDA_OK && (ftruncate(file, (off_t)length) || flock(file, LOCK_EX) ||
                              message_ask(&message, &fds, NULL, NULL)))
        result = CUDA_OUT_OF_MEMORY;
    if (result == CUDA_OK) {
        *fd = file;
        fds.fds[0] = -1;
    } else {
        fprintf(stderr,
                "emulated NIC: cannot share %zu bytes of GPU memory at %#lx: CUDA error %d\n",
                length, address, result);
    }
    fds_close(&fds);
    return result;
}

/* The flags choose between mappings that are all alike here. */
int shim_export_range(void *fd, uint64_t address, size_t size, int type, uint64_t flags)
{
    if (type != CUDA_RANGE_DMABUF_FD || !getenv(FABRIC_VARIABLE))
        return shim_driver()->export_range(fd, address, size, type, flags);
    return !size || (address | size) % getpagesize() ? INVALID_VALUE : export(fd, address, size);
}

int emulated_peermem_export(uint64_t address, size_t length)
{
    int fd;
    return export(&fd, address, length) == CUDA_OK ? fd : -1;
}
