/* Registering clients' memory. */
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/ofi/objects.h"

#ifdef FI_MR_DMABUF
static int register_dmabuf(struct fid_domain *domain, struct fi_mr_attr attributes,
                           const struct fabric_memory *memory, struct fid_mr **mr)
{
    /* Providers take base_addr + offset as the region's address. */
    struct fi_mr_dmabuf dmabuf = {
        .fd = memory->dmabuf_fd,
        .offset = memory->dmabuf_offset,
        .len = memory->length,
        .base_addr = (void *)((uintptr_t)memory->address - memory->dmabuf_offset),
    };
    attributes.dmabuf = &dmabuf;
    return fi_mr_regattr(domain, &attributes, FI_MR_DMABUF, mr);
}
#endif

static int register_memory(struct fid_domain *domain, const struct fabric_memory *memory,
                           struct fid_mr **mr)
{
    struct iovec range = {memory->address, memory->length};
    struct fi_mr_attr attributes = {
        .mr_iov = &range,
        .iov_count = 1,
        .access = FI_WRITE | FI_REMOTE_WRITE | FI_REMOTE_READ,
        .requested_key = memory->proposed_key,
    };
    if (memory->kind != FABRIC_MEMORY_HOST) {
        attributes.iface = FI_HMEM_CUDA;
        attributes.device.cuda = memory->cuda_device;
    }
#ifdef FI_MR_DMABUF
    if (memory->kind == FABRIC_MEMORY_DMABUF)
        return register_dmabuf(domain, attributes, memory, mr);
#endif
    return fi_mr_regattr(domain, &attributes, 0, mr);
}

static bool can_register(const struct ofi_fabric *fabric, enum fabric_memory_kind kind,
                         struct error *why)
{
    if (kind == FABRIC_MEMORY_HOST)
        return true;
    if (!fabric->reaches_gpus)
        return failed(why, ERROR_REGISTRATION, "%s: %s cannot reach GPU memory%s", fabric->nic,
                      fabric->base.traits.backend,
                      fabric->provider->streams ? "" : "; that takes libfabric 1.18 with CUDA");
    uint32_t version = fabric->info->fabric_attr->api_version;
    if (kind == FABRIC_MEMORY_DMABUF && version < FI_VERSION(1, 20))
        return failed(why, ERROR_REGISTRATION,
                      "%s: a dma-buf needs libfabric 1.20, both to build ferryd and to run it; "
                      "this is %u.%u",
                      fabric->nic, FI_MAJOR(version), FI_MINOR(version));
    return true;
}

struct fabric_mr *ofi_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                              const struct fabric_memory *memory, struct error *why)
{
    struct ofi_fabric *fabric = OFI_FABRIC(domain->fabric);
    if (!can_register(fabric, memory->kind, why))
        return NULL;
    struct fid_mr *fid;
    int status = register_memory(queue ? OFI_QUEUE(queue)->domain : fabric->domain, memory, &fid);
    if (status) {
        explain_registration(why, fabric->nic, memory, -status);
        return NULL;
    }

    struct ofi_mr *mr = NEW(struct ofi_mr);
    mr->base.fabric = domain->fabric;
    mr->base.key = fi_mr_key(fid);
    if (fabric->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
        mr->base.remote_base = (uintptr_t)memory->address;
    mr->fid = fid;
    mr->address = memory->address;
    mr->descriptor = fi_mr_desc(fid);
    return &mr->base;
}

void ofi_mr_close(struct fabric_mr *base)
{
    struct ofi_mr *mr = OFI_MR(base);
    OFI_CLOSE(mr->fid);
    free(mr);
}
