/* Protection domains and clients' memory. A reset takes both away, so a domain remembers its
 * regions, and registers them again for its first link after one. While the NIC is dead, domains
 * and regions are only noted, so that a job does not fail for what will pass. */
#include <errno.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"
#include "daemon/fabric/verbs/optional.h"

static struct verbs_port *port_of(const struct verbs_domain *domain)
{
    return VERBS_PORT(domain->base.fabric);
}

static struct verbs_pd *pd_open(struct verbs_port *port, struct device_context *context,
                                struct error *why)
{
    struct ibv_pd *verbs = ibv_alloc_pd(context->verbs);
    if (!verbs) {
        verbs_cannot_create(port, "a protection domain", why);
        return NULL;
    }
    struct verbs_pd *pd = NEW(struct verbs_pd);
    *pd = (struct verbs_pd){context, verbs, 1};
    context->references++;
    return pd;
}

static struct verbs_pd *pd_take(struct verbs_pd *pd)
{
    if (pd)
        pd->references++;
    return pd;
}

void verbs_pd_release(struct verbs_pd *pd)
{
    if (!pd || --pd->references)
        return;
    ibv_dealloc_pd(pd->verbs);
    verbs_context_release(pd->context);
    free(pd);
}

struct fabric_domain *verbs_domain_open(struct fabric *fabric, const char *holder,
                                        struct error *why)
{
    struct verbs_port *port = VERBS_PORT(fabric);
    struct device_context *context = verbs_context_take(port->device);
    struct verbs_pd *pd = pd_open(port, context, why);
    bool refused = !pd && !verbs_context_has_died(context);
    verbs_context_release(context);
    if (refused)
        return NULL;
    struct verbs_domain *domain = NEW(struct verbs_domain);
    *domain =
        (struct verbs_domain){.base.fabric = fabric, .lock = PTHREAD_MUTEX_INITIALIZER, .pd = pd};
    account_open(&domain->queue_pairs, &port->device->queue_pairs, holder);
    return &domain->base;
}

void verbs_domain_close(struct fabric_domain *base)
{
    struct verbs_domain *domain = VERBS_DOMAIN(base);
    account_close(&domain->queue_pairs);
    verbs_pd_release(domain->pd);
    free(domain);
}

static void deregister(struct verbs_mr *mr)
{
    if (mr->mr)
        ibv_dereg_mr(mr->mr);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not count references. */
    verbs_pd_release(mr->pd);
    mr->mr = NULL;
    mr->pd = NULL;
}

static bool register_with(struct verbs_mr *mr, struct verbs_pd *pd, struct error *why)
{
    const struct verbs_port *port = port_of(mr->domain);
    const struct fabric_memory *memory = &mr->memory;
    uint64_t address = mr->base.remote_base;
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    if (port->relaxed_ordering)
        access |= IBV_ACCESS_RELAXED_ORDERING;
    deregister(mr);
    if (memory->kind != FABRIC_MEMORY_DMABUF)
        mr->mr = ibv_reg_mr_iova2(pd->verbs, memory->address, memory->length, address, access);
    else if (memory->data_direct && *port->base.traits.data_direct_path)
        mr->mr = verbs_register_data_direct(pd->verbs, memory->dmabuf_offset, memory->length,
                                            address, memory->dmabuf_fd, access);
    else
        mr->mr = verbs_register_dmabuf(pd->verbs, memory->dmabuf_offset, memory->length, address,
                                       memory->dmabuf_fd, access);
    if (!mr->mr) {
        explain_registration(why, port->name, memory, errno);
        return false;
    }
    mr->pd = pd_take(pd);
    mr->lkey = mr->mr->lkey;
    mr->base.key = mr->mr->rkey;
    return true;
}

/* Registers those of its regions that are not in `pd` yet. */
static bool register_all(struct verbs_domain *domain, struct verbs_pd *pd, struct error *why)
{
    LIST_EACH (struct verbs_mr, mr, &domain->mrs, in_domain)
        if (mr->pd != pd && !register_with(mr, pd, why))
            return false;
    return true;
}

static bool move_domain(struct verbs_domain *domain, struct device_context *context,
                        struct error *why)
{
    struct verbs_pd *pd = pd_open(port_of(domain), context, why);
    bool moved = pd && register_all(domain, pd, why);
    verbs_pd_release(moved ? domain->pd : pd);
    if (moved)
        domain->pd = pd;
    return moved;
}

struct verbs_pd *verbs_domain_take_pd(struct verbs_domain *domain, struct device_context *context,
                                      struct error *why)
{
    pthread_mutex_lock(&domain->lock);
    bool ready =
        context->dead
            ? failed(why, ERROR_NIC, "%s: the NIC is being reset", port_of(domain)->name)
            : (domain->pd && domain->pd->context == context) || move_domain(domain, context, why);
    struct verbs_pd *pd = ready ? pd_take(domain->pd) : NULL;
    pthread_mutex_unlock(&domain->lock);
    return pd;
}

void verbs_domain_withdraw_gpus(struct verbs_domain *domain)
{
    pthread_mutex_lock(&domain->lock);
    LIST_EACH (struct verbs_mr, mr, &domain->mrs, in_domain)
        if (mr->memory.kind != FABRIC_MEMORY_HOST)
            deregister(mr);
    domain->has_withdrawn = true;
    pthread_mutex_unlock(&domain->lock);
}

bool verbs_domain_restore(struct verbs_domain *domain, struct error *why)
{
    pthread_mutex_lock(&domain->lock);
    bool whole = !domain->has_withdrawn || register_all(domain, domain->pd, why);
    domain->has_withdrawn = !whole;
    pthread_mutex_unlock(&domain->lock);
    return whole;
}

/* Pinning is slow, so it is done without the lock, and again if the domain has moved meanwhile. */
static bool add_to_domain(struct verbs_mr *mr, struct error *why)
{
    struct verbs_domain *domain = mr->domain;
    bool accepted = true;
    pthread_mutex_lock(&domain->lock);
    while (accepted && domain->pd && !domain->pd->context->dead && mr->pd != domain->pd) {
        struct verbs_pd *pd = pd_take(domain->pd);
        pthread_mutex_unlock(&domain->lock);
        accepted = register_with(mr, pd, why) || verbs_context_has_died(pd->context);
        verbs_pd_release(pd);
        pthread_mutex_lock(&domain->lock);
    }
    if (accepted)
        list_append(&domain->mrs, &mr->in_domain);
    pthread_mutex_unlock(&domain->lock);
    return accepted;
}

struct fabric_mr *verbs_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                const struct fabric_memory *memory, struct error *why)
{
    (void)queue;
    struct verbs_mr *mr = NEW(struct verbs_mr);
    *mr = (struct verbs_mr){.base = {domain->fabric, .remote_base = (uintptr_t)memory->address},
                            .memory = *memory,
                            .domain = VERBS_DOMAIN(domain)};
    if (add_to_domain(mr, why))
        return &mr->base;
    free(mr);
    return NULL;
}

void verbs_mr_close(struct fabric_mr *base)
{
    struct verbs_mr *mr = VERBS_MR(base);
    pthread_mutex_lock(&mr->domain->lock);
    list_remove(&mr->in_domain);
    pthread_mutex_unlock(&mr->domain->lock);
    deregister(mr);
    free(mr);
}

/* A driver that has the call gets as far as the bad descriptor. */
bool verbs_probe_dmabuf(struct fabric_domain *base, struct error *why)
{
    struct verbs_domain *domain = VERBS_DOMAIN(base);
    if (!domain->pd)
        return failed(why, ERROR_NIC, "%s: the NIC is being reset", port_of(domain)->name);
    verbs_register_dmabuf(domain->pd->verbs, 0, 0, 0, -1, 0);
    return (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT && errno != ENOSYS) ||
           failed(why, ERROR_REGISTRATION,
                  "%s: the NIC's driver, rdma-core or the kernel has no dma-buf support",
                  port_of(domain)->name);
}
