#include "daemon/fabric/ofi/net.h"

#include <pthread.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/library.h"

/* The provider's own operations, and copies in which one is replaced. */
static struct fi_ops_fabric *own_fabric_ops, fabric_ops;
static struct fi_ops_domain *own_domain_ops, domain_ops;

/* Frees all that `info` points to. The struct itself stays, since a patched library frees it. */
static void hollow_out(struct fi_info *info)
{
    struct fi_info *contents = alloc_copy(info, sizeof *info);
    *info = (struct fi_info){.handle = info->handle};
    contents->handle = NULL;
    libfabric.freeinfo(contents);
}

/* Only the provider calls this, with an info that it never uses again. */
static int open_listener(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                         void *context)
{
    int status = own_fabric_ops->passive_ep(fabric, info, pep, context);
    hollow_out(info);
    return status;
}

/* An info with a handle is the provider's, for a connection that it is accepting. */
static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    int status = own_domain_ops->endpoint(domain, info, ep, context);
    if (info->handle)
        hollow_out(info);
    return status;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

void net_adopt_fabric(struct fid_fabric *fabric)
{
    own_fabric_ops = fabric->ops;
    memcpy(&fabric_ops, own_fabric_ops, smaller(sizeof fabric_ops, own_fabric_ops->size));
    fabric_ops.passive_ep = open_listener;
    fabric->ops = &fabric_ops;
}

void net_adopt_domain(struct fid_domain *domain)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!own_domain_ops) {
        own_domain_ops = domain->ops;
        memcpy(&domain_ops, own_domain_ops, smaller(sizeof domain_ops, own_domain_ops->size));
        domain_ops.endpoint = open_endpoint;
    }
    pthread_mutex_unlock(&lock);
    domain->ops = &domain_ops;
}
