/* Registering clients' memory. */
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/ofi/objects.h"

/* A provider that never touches the bytes is not told that they are a GPU's. It then needs no CUDA,
 * and hands the dma-buf, or the address for a peer-memory module, straight to the driver. */
static int register_memory(const struct ofi_fabric *fabric, struct fid_domain *domain,
                           const struct fabric_memory *memory, struct fid_mr **mr)
{
    struct iovec range = {memory->address, memory->length};
    /* Providers take base + offset as the region's address. */
    struct ofi_dmabuf dmabuf = {memory->dmabuf_fd, memory->dmabuf_offset, memory->length,
                                (void *)((uintptr_t)memory->address - memory->dmabuf_offset)};
    bool is_dmabuf = memory->kind == FABRIC_MEMORY_DMABUF;
    OFI_PADDED(struct fi_mr_attr) attributes = {0};
    attributes.known.mr_iov = is_dmabuf ? (void *)&dmabuf : &range;
    attributes.known.iov_count = 1;
    attributes.known.access = FI_WRITE | FI_REMOTE_WRITE | FI_REMOTE_READ;
    attributes.known.requested_key = memory->proposed_key;
    if (memory->kind != FABRIC_MEMORY_HOST && !fabric->provider->is_direct) {
        attributes.known.iface = FI_HMEM_CUDA;
        attributes.known.device.cuda = memory->cuda_device;
    }
    return fi_mr_regattr(domain, &attributes.known, is_dmabuf ? OFI_MR_DMABUF : 0, mr);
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
                      "%s: a dma-buf needs libfabric 1.20, and this is %u.%u", fabric->nic,
                      FI_MAJOR(version), FI_MINOR(version));
    return true;
}

struct fabric_mr *ofi_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                              const struct fabric_memory *memory, struct error *why)
{
    struct ofi_fabric *fabric = OFI_FABRIC(domain->fabric);
    if (!can_register(fabric, memory->kind, why))
        return NULL;
    struct fid_mr *fid;
    int status =
        register_memory(fabric, queue ? OFI_QUEUE(queue)->domain : fabric->domain, memory, &fid);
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
