/* AWS's Elastic Fabric Adapter. */
#include <rdma/fi_ext.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"
#include "daemon/fabric/ofi/ofi.h"

enum {
    QUEUE_PAIRS = 256
};

/* The device's completion statuses, which libfabric passes on as prov_errno. */
static const struct {
    int status;
    bool unreachable;
    const char *hint;
} statuses[] = {
    {5, false, "the NIC cannot use the local memory's registration"},
    {7, false, "the peer has no such registration; its job may have released the buffer"},
    {9, false, "the peer's endpoint is gone; its job or its daemon has ended"},
    {10, false, "the peer has no receive buffer; its daemon may be stopped"},
    {13, true, "the peer has stopped answering; its instance or its NIC may have failed"},
    {14, false, "the peer does not know this node's address; its daemon may have restarted"},
    {15, true,
     "the peer has never answered; both must be in one availability zone, and in a security "
     "group that allows all traffic to and from itself"},
};

static void explain(const struct fi_cq_err_entry *error, struct link_failure *failure)
{
    if (!error->prov_errno)
        return;
    error_reword(&failure->why, "%s (EFA status %d)", failure->why.text, error->prov_errno);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        if (statuses[i].status == error->prov_errno) {
            error_reword(&failure->why, "%s: %s", failure->why.text, statuses[i].hint);
            failure->unreachable = statuses[i].unreachable;
        }
    }
}

#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
static int set_option(struct fid_ep *ep, int name, bool value)
{
    return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
}

/* Emulated writes are sends, whose pieces arrive in any order. */
static int keep_writes_in_order(struct fid_ep *ep)
{
    bool emulated = true;
    size_t size = sizeof emulated;
    fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_WRITE, &emulated, &size);
    return emulated ? -FI_EOPNOTSUPP
                    : set_option(ep, FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, true);
}

/* A dma-buf's address means nothing to CUDA in this process. */
static int forbid_cuda_calls(struct fid_ep *ep)
{
    return set_option(ep, FI_OPT_CUDA_API_PERMITTED, false);
}
#else
static int keep_writes_in_order(struct fid_ep *ep)
{
    (void)ep;
    return -FI_ENOPROTOOPT;
}

static int forbid_cuda_calls(struct fid_ep *ep)
{
    (void)ep;
    return -FI_ENOPROTOOPT;
}
#endif

static int create_ep(struct ofi_fabric *fabric, struct fid_domain *domain, struct ofi_ep *ep)
{
    int status = fi_endpoint(domain, fabric->info, &ep->fid_ep, NULL);
    if (!status && fabric->reaches_gpus)
        status = forbid_cuda_calls(ep->fid_ep);
    if (!status && fabric->base.traits.order == ORDER_LL128)
        status = keep_writes_in_order(ep->fid_ep);
    return status;
}

static const struct ofi_provider provider = {
    .ep_budget = QUEUE_PAIRS,
    .needs_event_queue = true,
    .create_ep = create_ep,
    .explain = explain,
};

/* Only an endpoint can tell what the device and the library allow. */
static bool try_options(struct ofi_fabric *fabric, struct error *why)
{
    struct fid_ep *ep;
    if (!ofi_check(fi_endpoint(fabric->domain, fabric->info, &ep, NULL), fabric, "open an endpoint",
                   why))
        return false;
    fabric->base.traits.order = keep_writes_in_order(ep) == 0 ? ORDER_LL128 : ORDER_SIMPLE;
    fabric->reaches_gpus = fabric->reaches_gpus && forbid_cuda_calls(ep) == 0;
    OFI_CLOSE(ep);
    return true;
}

/* The fabric efa-direct has no tagged messages, and no writes where the device has none. */
static bool suits(const struct fi_info *offer, const struct nic_info *nic)
{
    char domain[sizeof nic->device + 8];
    snprintf(domain, sizeof domain, "%s-rdm", nic->device);
    return strcmp(offer->domain_attr->name, domain) == 0 &&
           strcmp(offer->fabric_attr->name, "efa-direct") != 0;
}

struct fabric *ofi_efa_open(const struct nic_info *nic, struct error *why)
{
    if (!ofi_library_load(why))
        return NULL;
    struct fi_info *hints = ofi_hints("efa");
    struct fi_info *info = hints ? ofi_find(hints, nic, suits) : NULL;
    if (!info) {
        error_set(why, ERROR_NIC,
                  "libfabric %u.%u does not offer it; install a libfabric and an rdma-core that "
                  "were built with EFA",
                  FI_MAJOR(libfabric.version()), FI_MINOR(libfabric.version()));
        return NULL;
    }
    struct ofi_fabric *fabric = ofi_fabric_open(&provider, info, nic, why);
    if (!fabric)
        return NULL;
    if (try_options(fabric, why))
        return &fabric->base;
    ofi_fabric_close(&fabric->base);
    return NULL;
}
