/* Protection domains and clients' memory. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"

struct fabric_domain *verbs_domain_open(struct fabric *fabric, const char *holder,
                                        struct reason *why)
{
    struct verbs_port *port = VERBS_PORT(fabric);
    struct ibv_pd *pd = ibv_alloc_pd(port->device->context);
    if (!pd) {
        verbs_cannot_create(port, "a protection domain", why);
        return NULL;
    }
    struct verbs_domain *domain = NEW(struct verbs_domain);
    domain->base.fabric = fabric;
    domain->pd = pd;
    account_open(&domain->queue_pairs, &port->device->queue_pairs, holder);
    return &domain->base;
}

void verbs_domain_close(struct fabric_domain *base)
{
    struct verbs_domain *domain = VERBS_DOMAIN(base);
    account_close(&domain->queue_pairs);
    ibv_dealloc_pd(domain->pd);
    free(domain);
}

struct fabric_mr *verbs_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                const struct fabric_memory *memory, struct reason *why)
{
    (void)queue;
    struct verbs_port *port = VERBS_PORT(domain->fabric);
    struct ibv_pd *pd = VERBS_DOMAIN(domain)->pd;
    uint64_t address = (uintptr_t)memory->address;
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    if (port->relaxed_ordering && memory->relaxed_ordering)
        access |= IBV_ACCESS_RELAXED_ORDERING;
    struct ibv_mr *registered =
        memory->kind == FABRIC_MEMORY_DMABUF
            ? ibv_reg_dmabuf_mr(pd, memory->dmabuf_offset, memory->length, address,
                                memory->dmabuf_fd, access)
            : ibv_reg_mr_iova2(pd, memory->address, memory->length, address, access);
    if (!registered) {
        explain_registration(why, port->name, memory, errno);
        return NULL;
    }
    struct verbs_mr *mr = NEW(struct verbs_mr);
    mr->base = (struct fabric_mr){domain->fabric, .key = registered->rkey, .remote_base = address};
    mr->mr = registered;
    mr->on_gpu = memory->kind != FABRIC_MEMORY_HOST;
    return &mr->base;
}

void verbs_mr_close(struct fabric_mr *base)
{
    ibv_dereg_mr(VERBS_MR(base)->mr);
    free(VERBS_MR(base));
}
