#include "daemon/memory/region.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/memory/gpu.h"
#include "daemon/memory/gpu_import.h"
#include "daemon/memory/map_helper.h"
#include "daemon/memory/sealed.h"

struct region *region_new(uint32_t id, uint64_t length, unsigned nic_count)
{
    struct region *region =
        alloc_zeroed(1, sizeof *region + nic_count * sizeof(struct fabric_mr *));
    region->id = id;
    region->length = length;
    region->nic_count = nic_count;
    region->memory.length = length;
    region->memory.dmabuf_fd = -1;
    return region;
}

/* Maps only the pages that hold the region. */
static bool map_pages(struct region *region, int fd, uint64_t offset, struct error *why)
{
    uint64_t lead = offset % (uint64_t)getpagesize();
    void *mapping =
        mmap(NULL, lead + region->length, PROT_READ | PROT_WRITE,
             fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, (off_t)(offset - lead));
    if (mapping == MAP_FAILED)
        return failed(why, ERROR_REGISTRATION, "cannot map %" PRIu64 " bytes: %s", region->length,
                      strerror(errno));
    region->mapping = mapping;
    region->mapping_length = lead + region->length;
    madvise(mapping, region->mapping_length, MADV_DONTDUMP);
    region->memory.address = region->host = (uint8_t *)mapping + lead;
    return true;
}

static bool map_owners_pages(struct region *region, const struct memory_owner *owner,
                             uint64_t address, struct error *why)
{
    uint64_t offset;
    int fd = map_helper_open(owner->pid, owner->pidfd, owner->uid, address, region->length, &offset,
                             why);
    if (fd < 0)
        return false;
    bool mapped = map_pages(region, fd, offset, why);
    close(fd);
    return mapped;
}

bool dmabuf_check(int fd, const Ferry__Region *request, struct error *why)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size < 0)
        return failed(why, ERROR_BAD_REQUEST, "the file descriptor is not a dma-buf: %s",
                      strerror(errno));
    if (request->offset > (uint64_t)size || request->length > (uint64_t)size - request->offset)
        return failed(why, ERROR_REGISTRATION,
                      "offset %" PRIu64 " and length %" PRIu64
                      " do not fit the dma-buf, which has %jd bytes",
                      request->offset, request->length, (intmax_t)size);
    return true;
}

static bool keep_dmabuf(struct region *region, const Ferry__Region *request, int fd,
                        struct error *why)
{
    if (fd < 0)
        return failed(why, ERROR_REGISTRATION,
                      "this NIC reaches GPU memory only as a dma-buf, and none came");
    /* Verbs wants the address and the offset to agree within a page. */
    uint64_t page = (uint64_t)getpagesize();
    region->memory.kind = FABRIC_MEMORY_DMABUF;
    region->memory.address = (void *)(request->address / page * page + request->offset % page);
    region->memory.dmabuf_offset = request->offset;
    region->memory.dmabuf_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return region->memory.dmabuf_fd >= 0 ||
           failed(why, ERROR_REGISTRATION, "cannot keep the dma-buf: %s", strerror(errno));
}

static bool import_gpu(struct region *region, struct memory_owner *owner,
                       const Ferry__Region *request, const int *fds, unsigned fd_count,
                       struct error *why)
{
    int dmabuf = -1;
    if (request->dmabuf) {
        dmabuf = *fds++;
        fd_count--;
    }
    if (region->mechanism == MECHANISM_GPU_DMABUF)
        return keep_dmabuf(region, request, dmabuf, why);

    region->gpu = gpu_open(request->gpu_uuid.data, request->gpu_uuid.len, why);
    if (!region->gpu)
        return false;
    region->gpu_mapping = gpu_mapping_open(region->gpu, &owner->gpu_imports, request, fds, fd_count,
                                           &region->gpu_address, why);
    region->memory.kind = FABRIC_MEMORY_CUDA;
    region->memory.address = (void *)region->gpu_address;
    region->memory.cuda_device = region->gpu->ordinal;
    return region->gpu_mapping;
}

bool region_import(struct region *region, struct memory_owner *owner, const Ferry__Region *request,
                   const int *fds, unsigned fd_count, struct error *why)
{
    if (region->mechanism == MECHANISM_HOST_MAPPED)
        return map_owners_pages(region, owner, request->address, why);
    region->memory.sealed = region->mechanism == MECHANISM_HOST_BOUNCE;
    if (region->memory.sealed)
        return sealed_check(fd_count ? fds[0] : -1, request->offset, request->length, why) &&
               map_pages(region, fds[0], request->offset, why);
    return import_gpu(region, owner, request, fds, fd_count, why);
}

bool region_make_staging_pool(struct region *region, struct gpu *gpu, struct error *why)
{
    region->mechanism = MECHANISM_STAGING_POOL;
    if (!map_pages(region, -1, 0, why))
        return false;
    madvise(region->mapping, region->mapping_length, MADV_HUGEPAGE);
    if (!gpu_pin(gpu, region->host, region->length, why))
        return false;
    region->gpu = gpu;
    return true;
}

bool region_register(struct region *region, unsigned nic, struct fabric_domain *domain,
                     struct error *why)
{
    struct fabric *fabric = domain->fabric;
    if (region->mrs[nic] || !region_is_on_nics(region) || fabric->traits.registers_on_worker)
        return true;
    if (region->mechanism == MECHANISM_GPU_PEERMEM)
        gpu_enter(region->gpu);
    region->mrs[nic] = fabric->ops->mr_open(domain, NULL, &region->memory, why);
    return region->mrs[nic];
}

void region_free(struct region *region, struct memory_owner *owner)
{
    for (unsigned nic = 0; nic < region->nic_count; nic++)
        if (region->mrs[nic])
            region->mrs[nic]->fabric->ops->mr_close(region->mrs[nic]);
    if (region->gpu_mapping)
        gpu_mapping_close(region->gpu_mapping, &owner->gpu_imports);
    if (region->mechanism == MECHANISM_STAGING_POOL && region->gpu)
        gpu_unpin(region->gpu, region->host);
    if (region->mapping)
        munmap(region->mapping, region->mapping_length);
    if (region->memory.dmabuf_fd >= 0)
        close(region->memory.dmabuf_fd);
    free(region);
}
