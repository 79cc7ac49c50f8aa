/* Opening a provider on a NIC. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/topology/sysfs.h"
#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

enum {
    WRITE_MAX = 1 << 30,
    PORT_ACTIVE = 4,
};

struct fi_info *ofi_hints(const char *provider)
{
    struct fi_info *hints = libfabric.dupinfo(NULL);
    if (!hints)
        return NULL;
    hints->caps = FI_TAGGED | FI_RMA;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = alloc_copy(provider, strlen(provider) + 1);
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->cq_data_size = sizeof(uint32_t);
    return hints;
}

static struct fi_info *find_offer(const struct fi_info *hints, const struct nic_info *nic,
                                  ofi_offer_test *suits)
{
    struct fi_info *offers = NULL, *found = NULL;
    if (libfabric.getinfo(ofi_api_version(), NULL, NULL, 0, hints, &offers) != 0)
        return NULL;
    for (struct fi_info *offer = offers; offer && !found; offer = offer->next) {
        if (strcmp(offer->fabric_attr->prov_name, hints->fabric_attr->prov_name) == 0 &&
            (!suits || suits(offer, nic)))
            found = libfabric.dupinfo(offer);
    }
    libfabric.freeinfo(offers);
    return found;
}

struct fi_info *ofi_find(struct fi_info *hints, const struct nic_info *nic, ofi_offer_test *suits)
{
    struct fi_info *found = NULL;
    if (nic->kind != NIC_TCP && !(hints->mode & FI_RX_CQ_DATA)) {
        hints->caps |= FI_HMEM;
        hints->domain_attr->mr_mode |= FI_MR_HMEM;
        found = find_offer(hints, nic, suits);
        hints->caps &= ~FI_HMEM;
        hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
    }
    if (!found)
        found = find_offer(hints, nic, suits);
    libfabric.freeinfo(hints);
    return found;
}

/* On TCP it is never asked: fabric/tcp watches the interface. */
static bool refresh(struct fabric *base, struct nic_info *info)
{
    (void)base;
    char port[PATH_MAX];
    sysfs_path(port, SYSFS_ROOT "/class/infiniband/%s/ports/%u", info->device, info->port);
    info->up = sysfs_number(port, "state", 0) == PORT_ACTIVE;
    return false;
}

void ofi_fabric_close(struct fabric *base)
{
    struct ofi_fabric *fabric = OFI_FABRIC(base);
    OFI_CLOSE(fabric->domain);
    OFI_CLOSE(fabric->fid);
    libfabric.freeinfo(fabric->info);
    free(fabric);
}

static struct fabric_domain *domain_open(struct fabric *base, const char *holder, struct error *why)
{
    (void)why;
    struct ofi_domain *domain = NEW(struct ofi_domain);
    domain->base.fabric = base;
    account_open(&domain->eps, &OFI_FABRIC(base)->eps, holder);
    return &domain->base;
}

static void domain_close(struct fabric_domain *base)
{
    account_close(&OFI_DOMAIN(base)->eps);
    free(OFI_DOMAIN(base));
}

static void submit(struct fabric_queue *queue)
{
    ofi_start_held(OFI_QUEUE(queue));
}

static const struct fabric_ops ops = {
    .refresh = refresh,
    .close = ofi_fabric_close,
    .domain_open = domain_open,
    .domain_close = domain_close,
    .mr_open = ofi_mr_open,
    .mr_close = ofi_mr_close,
    .queue_open = ofi_queue_open,
    .queue_close = ofi_queue_close,
    .submit = submit,
    .poll = ofi_poll,
    .arm = ofi_arm,
    .endpoint_open = ofi_endpoint_open,
    .endpoint_cancel = ofi_endpoint_cancel,
    .endpoint_close = ofi_endpoint_close,
    .link_open = ofi_link_open,
    .link_connect = ofi_link_connect,
    .link_close = ofi_link_close,
    .send = ofi_send,
    .write = ofi_write,
    .flush = ofi_flush,
};

static bool open_objects(struct ofi_fabric *fabric, struct error *why)
{
    if (!ofi_check(libfabric.fabric(fabric->info->fabric_attr, &fabric->fid, NULL), fabric,
                   "open libfabric's fabric", why))
        return false;
    return fabric->provider->streams ||
           ofi_check(fi_domain(fabric->fid, fabric->info, &fabric->domain, NULL), fabric,
                     "open libfabric's domain", why);
}

struct ofi_fabric *ofi_fabric_open(const struct ofi_provider *provider, struct fi_info *info,
                                   const struct nic_info *nic, struct error *why)
{
    struct ofi_fabric *fabric = NEW(struct ofi_fabric);
    fabric->base.ops = &ops;
    fabric->base.event_fd = -1;
    fabric->provider = provider;
    fabric->info = info;
    fabric->reaches_gpus = provider->is_direct || info->caps & FI_HMEM;
    memcpy(fabric->nic, nic->name, sizeof fabric->nic);

    struct fabric_traits *traits = &fabric->base.traits;
    size_t largest = info->ep_attr->max_msg_size;
    snprintf(traits->backend, sizeof traits->backend, "libfabric %s",
             provider->is_direct ? info->fabric_attr->name : info->fabric_attr->prov_name);
    traits->tells_lengths = provider->is_direct;
    traits->cpu_bound = traits->registers_on_worker = provider->streams;
    traits->max_write = largest < WRITE_MAX ? largest : WRITE_MAX;

    if (open_objects(fabric, why))
        return fabric;
    ofi_fabric_close(&fabric->base);
    return NULL;
}
