/* An endpoint's eps: opening them on demand, fencing and cancelling. */
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

enum {
    RECEIVES = 32
};

struct fabric_endpoint *ofi_endpoint_open(struct fabric_queue *queue, struct fabric_domain *domain,
                                          struct error *why)
{
    (void)why;
    struct ofi_endpoint *endpoint = NEW(struct ofi_endpoint);
    endpoint->base.queue = queue;
    endpoint->queue = OFI_QUEUE(queue);
    endpoint->domain = OFI_DOMAIN(domain);
    list_append(&endpoint->queue->endpoints, &endpoint->in_queue);
    return &endpoint->base;
}

static void close_outbound(struct ofi_endpoint *endpoint)
{
    if (endpoint->self)
        ofi_peer_put(endpoint->self);
    endpoint->self = NULL;
    ofi_ep_close(endpoint, &endpoint->outbound);
    ofi_peers_abandon(endpoint);
    list_remove(&endpoint->in_doomed);
    endpoint->cancels++;
    endpoint->lost_first_writes = endpoint->failed_posts = 0;
}

static bool post_receive(struct ofi_endpoint *endpoint, struct ofi_ep *ep, struct error *why)
{
    struct ofi_operation *operation = ofi_operation_new(endpoint, OFI_RECEIVE, NULL, why);
    if (!operation)
        return false;
    operation->ep = ep;
    if (ofi_check(ofi_post_receive(operation), endpoint->queue->fabric, "post a receive", why))
        return true;
    ofi_operation_free(endpoint->queue, operation);
    return false;
}

/* Closes the ep if it cannot. */
static bool stock_ep(struct ofi_endpoint *endpoint, struct ofi_ep *ep, struct error *why)
{
    const struct ofi_provider *provider = endpoint->queue->fabric->provider;
    bool receives = ep == &endpoint->outbound || !provider->streams;
    for (unsigned i = 0; receives && i < (provider->receives ?: RECEIVES); i++) {
        if (!post_receive(endpoint, ep, why)) {
            ofi_ep_close(endpoint, ep);
            return false;
        }
    }
    /* Such a provider gives the device receives of its own, but only when it is next polled. */
    if (provider->remembers_peers)
        ofi_drain_completions(endpoint->queue);
    return true;
}

static bool is_retired(const struct ofi_queue *queue, const struct ofi_name *name)
{
    for (size_t i = 0; i < OFI_RETIRED_NAMES && i < queue->retired_count; i++) {
        if (memcmp(&queue->retired[i], name, sizeof *name) == 0)
            return true;
    }
    return false;
}

static void close_inbound(struct ofi_endpoint *endpoint, struct ofi_ep *ep)
{
    struct ofi_queue *queue = endpoint->queue;
    if (ep->fid_ep)
        queue->retired[queue->retired_count++ % OFI_RETIRED_NAMES] = ep->name;
    ofi_ep_close(endpoint, ep);
    ep->inbound_id = 0;
}

/* Providers connect again by themselves, so a fenced ep's address must not come back soon. Eps
 * with such addresses stay open meanwhile, or a system short of addresses would offer them again.
 */
static bool open_at_fresh_address(struct ofi_endpoint *endpoint, struct ofi_ep *ep,
                                  struct error *why)
{
    struct ofi_ep *rejects = NULL;
    size_t count = 0;
    bool opened;
    while ((opened = ofi_ep_open(endpoint, ep, why)) && is_retired(endpoint->queue, &ep->name)) {
        rejects = alloc_grow(rejects, count, count + 1, sizeof *rejects);
        rejects[count++] = *ep;
    }
    /* Closing one lets the provider run, and it must accept no stale writer on the others. */
    for (size_t i = 0; i < count; i++)
        ofi_ep_stop_accepting(&rejects[i]);
    for (size_t i = 0; i < count; i++)
        ofi_ep_close(endpoint, &rejects[i]);
    free(rejects);
    if (!opened)
        *ep = (struct ofi_ep){0};
    return opened;
}

static bool open_inbound(struct ofi_endpoint *endpoint, struct ofi_ep *ep, struct error *why)
{
    struct ofi_queue *queue = endpoint->queue;
    if (!open_at_fresh_address(endpoint, ep, why) || !stock_ep(endpoint, ep, why))
        return false;
    ep->inbound_id = queue->last_inbound_id = queue->last_inbound_id % UINT32_MAX + 1;
    return true;
}

struct ofi_ep *ofi_endpoint_prepare(struct ofi_endpoint *endpoint,
                                    const struct fabric_link_options *options, struct error *why)
{
    struct ofi_ep *ep = &endpoint->outbound;
    if (list_is_linked(&endpoint->in_doomed))
        close_outbound(endpoint);
    if (!ep->fid_ep && !(ofi_ep_open(endpoint, ep, why) && stock_ep(endpoint, ep, why)))
        return NULL;
    if (options->role == FABRIC_WRITER)
        return ep;
    /* The first is for newcomers, which are the likeliest to be closed. */
    unsigned moves = options->times_displaced;
    ep = &endpoint->inbound[moves ? 1 + (moves - 1) % (OFI_INBOUND_EPS - 1) : 0];
    return ep->fid_ep || open_inbound(endpoint, ep, why) ? ep : NULL;
}

static struct link_failure bystanders_failure(const struct ofi_endpoint *endpoint)
{
    struct link_failure failure = {0};
    error_set(&failure.why, ERROR_BYSTANDER,
              "%s: the endpoint was closed to stop another connection's writes",
              endpoint->queue->fabric->nic);
    return failure;
}

void ofi_endpoint_fence(struct ofi_endpoint *endpoint, uint32_t inbound_id)
{
    struct link_failure failure = bystanders_failure(endpoint);
    for (size_t i = 0; i < OFI_INBOUND_EPS; i++) {
        if (endpoint->inbound[i].inbound_id == inbound_id) {
            close_inbound(endpoint, &endpoint->inbound[i]);
            ofi_inbound_break(endpoint, inbound_id, &failure);
        }
    }
}

void ofi_endpoint_cancel(struct fabric_endpoint *base)
{
    struct ofi_endpoint *endpoint = OFI_ENDPOINT(base);
    struct link_failure failure = bystanders_failure(endpoint);
    ofi_endpoint_break(endpoint, false, &failure);
    close_outbound(endpoint);
}

void ofi_endpoint_close(struct fabric_endpoint *base)
{
    struct ofi_endpoint *endpoint = OFI_ENDPOINT(base);
    for (size_t i = 0; i < OFI_INBOUND_EPS; i++)
        close_inbound(endpoint, &endpoint->inbound[i]);
    close_outbound(endpoint);
    list_remove(&endpoint->in_queue);
    free(endpoint);
}
