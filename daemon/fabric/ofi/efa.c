/* AWS's Elastic Fabric Adapter. The provider has two fabrics. efa-direct passes each operation to
 * the device as it is. efa adds a protocol, which can emulate writes where the device has none. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"
#include "daemon/fabric/ofi/ofi.h"

enum {
    QUEUE_PAIRS = 256,
    /* For each ep. The fabric efa pins 9 KiB for each of either. */
    DIRECT_SENDS = 512,
    SENDS = 192,
    RECEIVES = 128,
    /* The device fails a queue that overruns, so it has room for all that can be posted. */
    CQ_SIZE = QUEUE_PAIRS / 2 * (DIRECT_SENDS + 2 * RECEIVES),
    STATUS_GONE = 9,
    LARGE_ALLOCATION = 128 << 10,
};

#define STOPPED_ANSWERING "the peer has stopped answering; its instance or its NIC may have failed"

/* The device's completion statuses, which libfabric passes on as prov_errno. The fabric efa turns
 * 13 into one of the last two. */
static const struct {
    int status;
    bool unreachable;
    const char *hint;
} statuses[] = {
    {5, false, "the NIC cannot use the local memory's registration"},
    {7, false, "the peer has no such registration; its job may have released the buffer"},
    {STATUS_GONE, false, "the peer's endpoint is gone; its job or its daemon has ended"},
    {10, false, "the peer has no receive buffer; its daemon may be stopped"},
    {13, true, STOPPED_ANSWERING},
    {14, false, "the peer does not know this node's address; its daemon may have restarted"},
    {15, true,
     "the peer has never answered; both must be in one availability zone, and in a security "
     "group that allows all traffic to and from itself"},
    {4124, true, STOPPED_ANSWERING},
    {4126, true, STOPPED_ANSWERING},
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

static int set_option(struct fid_ep *ep, int name, bool value)
{
    return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
}

/* A library that cannot be asked does. */
static bool emulates(struct fid_ep *ep, int name)
{
    bool emulated = true;
    fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &emulated, &(size_t){sizeof emulated});
    return emulated;
}

/* A dma-buf's address means nothing to CUDA in this process. */
static int forbid_cuda_calls(struct fid_ep *ep)
{
    return set_option(ep, OFI_OPT_CUDA_API_PERMITTED, false);
}

static int create_ep(struct ofi_fabric *fabric, struct fid_domain *domain, struct ofi_ep *ep)
{
    int status = fi_endpoint(domain, fabric->info, &ep->fid_ep, NULL);
    if (!status && fabric->reaches_gpus)
        status = forbid_cuda_calls(ep->fid_ep);
    if (!status && fabric->asks_for_order)
        status = set_option(ep->fid_ep, OFI_OPT_EFA_WRITE_IN_ORDER, true);
    return status;
}

#define EITHER_FABRIC                                                                      \
    .ep_budget = QUEUE_PAIRS, .needs_event_queue = true, .cq_size = CQ_SIZE,               \
    .gone_status = STATUS_GONE, .address_hint = "; both must be in one availability zone", \
    .explain = explain

static const struct ofi_provider direct = {EITHER_FABRIC, .is_direct = true, .receives = RECEIVES};
/* Its fi_trywait leaves the descriptor readable for ever. */
static const struct ofi_provider layered = {EITHER_FABRIC, .remembers_peers = true,
                                            .cannot_wait = true, .create_ep = create_ep};

/* Only an endpoint can tell what the device and the library allow. */
static bool try_options(struct ofi_fabric *fabric, bool writes_in_order, struct error *why)
{
    struct fabric_traits *traits = &fabric->base.traits;
    struct fid_ep *ep;
    if (!ofi_check(fi_endpoint(fabric->domain, fabric->info, &ep, NULL), fabric, "open an endpoint",
                   why))
        return false;
    traits->emulates_writes = emulates(ep, OFI_OPT_EFA_EMULATED_WRITE);
    /* The provider fails an operation once for each of its packets that fails, and corrupts its own
     * lists in doing so. So a write is one packet, which holds its bytes or has them fetched. */
    if (traits->emulates_writes && emulates(ep, OFI_OPT_EFA_EMULATED_READ))
        traits->max_write = FABRIC_PACKET_MAX;
    /* Emulated writes are sends, whose pieces arrive in any order. */
    fabric->asks_for_order =
        !traits->emulates_writes && set_option(ep, OFI_OPT_EFA_WRITE_IN_ORDER, true) == 0;
    bool in_order = fabric->asks_for_order || (!traits->emulates_writes && writes_in_order);
    traits->order = in_order ? ORDER_LL128 : ORDER_SIMPLE;
    fabric->reaches_gpus = fabric->reaches_gpus && forbid_cuda_calls(ep) == 0;
    OFI_CLOSE(ep);
    return true;
}

/* efa-direct could spare a write's receive on some devices, but then nothing would bound the
 * completions, and those devices could not talk to the others. */
static struct fi_info *find(const struct nic_info *nic, bool is_direct)
{
    const char *fabric = is_direct ? "efa-direct" : "efa";
    struct fi_info *hints = ofi_hints("efa");
    if (!hints || asprintf(&hints->domain_attr->name, "%s-rdm", nic->device) < 0)
        return NULL;
    if (is_direct) {
        hints->caps = FI_MSG | FI_RMA;
        hints->mode |= FI_RX_CQ_DATA;
    }
    /* Older libraries name their one fabric after its address. */
    if (libfabric.version() >= FI_VERSION(2, 1))
        hints->fabric_attr->name = alloc_copy(fabric, strlen(fabric) + 1);
    struct fi_info *info = ofi_find(hints, nic, NULL);
    if (info) {
        info->tx_attr->size = is_direct ? DIRECT_SENDS : SENDS;
        info->rx_attr->size = RECEIVES;
    }
    return info;
}

static struct ofi_fabric *open_as(const struct ofi_provider *provider, const struct nic_info *nic,
                                  bool writes_in_order, struct error *why)
{
    struct fi_info *info = find(nic, provider->is_direct);
    if (!info) {
        error_set(why, ERROR_NIC,
                  "libfabric %u.%u does not offer it; install a libfabric and an rdma-core that "
                  "were built with EFA",
                  FI_MAJOR(libfabric.version()), FI_MINOR(libfabric.version()));
        return NULL;
    }
    struct ofi_fabric *fabric = ofi_fabric_open(provider, info, nic, why);
    if (!fabric || try_options(fabric, writes_in_order, why))
        return fabric;
    ofi_fabric_close(&fabric->base);
    return NULL;
}

static const struct fabric_traits *load_legacy(struct fabric *base, struct error *why)
{
    struct ofi_fabric *fabric = OFI_FABRIC(base);
    if (!fabric->legacy)
        fabric->legacy = open_as(&layered, &fabric->info_for_legacy, false, why);
    if (!fabric->legacy)
        return NULL;
    struct fabric_traits *traits = &fabric->legacy->base.traits;
    ofi_describe_version(traits->library_version, sizeof traits->library_version);
    return traits;
}

struct fabric *ofi_efa_open(const struct nic_info *nic, const struct nic_options *options,
                            bool writes_in_order, struct error *why)
{
    bool was_loaded = libfabric.version;
    /* Otherwise a libfabric with CUDA makes a context on a GPU as it loads. */
    if (options->without_gpus && !was_loaded)
        setenv("FI_HMEM", "system", 1);
    /* Each ep has large pools. Left to itself, malloc would learn to keep them once freed. */
    mallopt(M_MMAP_THRESHOLD, LARGE_ALLOCATION);
    mallopt(M_TRIM_THRESHOLD, LARGE_ALLOCATION);
    if (!ofi_library_load(why))
        return NULL;
    bool tries_direct = options->efa_direct && libfabric.version() >= FI_VERSION(2, 1);
    /* Until 2.4 it spares a write's receive even where the hints offer one. It reads this once. */
    if (tries_direct && libfabric.version() < FI_VERSION(2, 4) && !was_loaded)
        setenv("FI_EFA_USE_UNSOLICITED_WRITE_RECV", "0", 1);
    struct ofi_fabric *fabric = tries_direct ? open_as(&direct, nic, writes_in_order, why) : NULL;
    if (fabric) {
        fabric->info_for_legacy = *nic;
        ofi_allow_legacy(fabric, load_legacy);
    } else {
        fabric = open_as(&layered, nic, writes_in_order, why);
    }
    return fabric ? &fabric->base : NULL;
}
