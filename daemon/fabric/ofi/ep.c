/* One fi_endpoint, with its address vector. */
#include <sys/socket.h>

#include "daemon/fabric/ofi/objects.h"

enum {
    /* Address vectors grow past this as needed. */
    FIRST_PEERS = 16
};

/* libfabric 1.22's efa gives an ep its receives only at the first read of its completion queue or
 * of a counter, and the queue may have been read long ago. */
static int enable(struct ofi_queue *queue, struct ofi_ep *ep)
{
    if (!queue->fabric->provider->remembers_peers || libfabric.version() != FI_VERSION(1, 22))
        return fi_enable(ep->fid_ep);
    int status = fi_cntr_open(queue->domain, &(struct fi_cntr_attr){0}, &ep->counter, NULL)
                     ?: fi_ep_bind(ep->fid_ep, &ep->counter->fid, FI_REMOTE_READ)
                     ?: fi_enable(ep->fid_ep);
    if (!status)
        fi_cntr_read(ep->counter);
    return status;
}

static int create_ep(struct ofi_queue *queue, struct ofi_ep *ep)
{
    struct ofi_fabric *fabric = queue->fabric;
    struct fi_av_attr attributes = {.type = FI_AV_TABLE, .count = FIRST_PEERS};
    int status = fi_av_open(queue->domain, &attributes, &ep->av, NULL);
    if (!status)
        status = fabric->provider->create_ep
                     ? fabric->provider->create_ep(fabric, queue->domain, ep)
                     : fi_endpoint(queue->domain, fabric->info, &ep->fid_ep, NULL);
    if (!status)
        status = fi_ep_bind(ep->fid_ep, &ep->av->fid, 0);
    if (!status)
        status = fi_ep_bind(ep->fid_ep, &queue->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!status && queue->eq)
        status = fi_ep_bind(ep->fid_ep, &queue->eq->fid, 0);
    if (!status)
        status = enable(queue, ep);
    ep->name.length = sizeof ep->name.bytes;
    return status ? status : fi_getname(&ep->fid_ep->fid, ep->name.bytes, &ep->name.length);
}

static void close_parts(struct ofi_ep *ep)
{
    OFI_CLOSE(ep->fid_ep);
    OFI_CLOSE(ep->counter);
    OFI_CLOSE(ep->av);
    ep->fid_ep = NULL;
    ep->counter = NULL;
    ep->av = NULL;
}

bool ofi_ep_open(struct ofi_endpoint *endpoint, struct ofi_ep *ep, struct error *why)
{
    struct ofi_fabric *fabric = endpoint->queue->fabric;
    unsigned budget = fabric->provider->ep_budget;
    if (!account_take(&endpoint->domain->eps, budget)) {
        error_set(why, ERROR_NIC, "%s has none of its %u queue pairs left", fabric->nic, budget);
        ledger_explain(&fabric->eps, why);
        return false;
    }
    *ep = (struct ofi_ep){.listener = -1};
    int status = create_ep(endpoint->queue, ep);
    if (ofi_check(status, fabric, "open an endpoint", why))
        return true;

    close_parts(ep);
    *ep = (struct ofi_ep){0};
    account_return(&endpoint->domain->eps);
    if (budget && (status == -FI_ENOMEM || status == -FI_EINVAL)) {
        error_reword(why, "%s; other programs may have used up its queue pairs", why->text);
        ledger_explain(&fabric->eps, why);
    }
    return false;
}

void ofi_ep_stop_accepting(const struct ofi_ep *ep)
{
    if (ep->listener >= 0)
        shutdown(ep->listener, SHUT_RD);
}

void ofi_ep_close(struct ofi_endpoint *endpoint, struct ofi_ep *ep)
{
    if (!ep->fid_ep)
        return;
    /* A connection that was accepted but not yet read would point to the freed endpoint. So stop
     * accepting, and let the provider read those that it has. */
    if (ep->listener >= 0) {
        ofi_ep_stop_accepting(ep);
        ofi_drain_completions(endpoint->queue);
    }
    close_parts(ep);
    ofi_drain_completions(endpoint->queue);
    LIST_EACH (struct ofi_operation, operation, &ep->posted, member)
        ofi_operation_finish(operation, true);
    LIST_EACH (struct ofi_operation, operation, &endpoint->queue->spent, member) {
        if (operation->ep == ep)
            operation->ep = NULL;
    }
    account_return(&endpoint->domain->eps);
}
