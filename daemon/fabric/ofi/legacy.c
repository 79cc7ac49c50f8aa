/* Links to old daemons, which know EFA only through the fabric efa, beside those on efa-direct. The
 * two share nothing, so each object gets a twin when it first serves such a link. */
#include "daemon/fabric/ofi/objects.h"

static bool add_twin(struct ofi_mr *mr, struct error *why)
{
    struct fabric_domain twin = {&OFI_FABRIC(mr->base.fabric)->legacy->base};
    if (!mr->legacy && !(mr->legacy = ofi_mr_open(&twin, NULL, &mr->memory, why)))
        return false;
    mr->base.legacy_key = mr->legacy->key;
    mr->base.has_legacy_key = true;
    return true;
}

static void close_mr(struct fabric_mr *base)
{
    struct ofi_mr *mr = OFI_MR(base);
    pthread_mutex_lock(&mr->domain->lock);
    list_remove(&mr->in_domain);
    pthread_mutex_unlock(&mr->domain->lock);
    if (mr->legacy)
        ofi_mr_close(mr->legacy);
    ofi_mr_close(base);
}

static struct fabric_mr *open_mr(struct fabric_domain *domain, struct fabric_queue *queue,
                                 const struct fabric_memory *memory, struct error *why)
{
    struct fabric_mr *base = ofi_mr_open(domain, queue, memory, why);
    if (!base)
        return NULL;
    struct ofi_mr *mr = OFI_MR(base);
    mr->domain = OFI_DOMAIN(domain);
    mr->memory = *memory;
    pthread_mutex_lock(&mr->domain->lock);
    list_append(&mr->domain->mrs, &mr->in_domain);
    bool whole = !mr->domain->has_legacy || add_twin(mr, why);
    pthread_mutex_unlock(&mr->domain->lock);
    if (whole)
        return base;
    close_mr(base);
    return NULL;
}

/* It holds up the worker, but only once for each job that meets an old daemon. */
static bool register_again(struct ofi_domain *domain, struct error *why)
{
    bool whole = true;
    pthread_mutex_lock(&domain->lock);
    LIST_EACH (struct ofi_mr, mr, &domain->mrs, in_domain)
        whole = domain->has_legacy || (whole && add_twin(mr, why));
    domain->has_legacy = whole;
    pthread_mutex_unlock(&domain->lock);
    return whole;
}

static struct fabric_link *open_link(struct fabric_endpoint *base,
                                     const struct fabric_link_options *options,
                                     struct fabric_address *local, struct error *why)
{
    if (!options->legacy)
        return ofi_link_open(base, options, local, why);
    struct ofi_endpoint *endpoint = OFI_ENDPOINT(base);
    struct ofi_queue *queue = endpoint->queue;
    if (!register_again(endpoint->domain, why) ||
        (!queue->legacy && !(queue->legacy = ofi_queue_open(&queue->fabric->legacy->base, why))))
        return NULL;
    /* The twin has no descriptor, so the worker must poll. */
    queue->base.wait_fd = -1;
    if (!endpoint->legacy)
        endpoint->legacy = ofi_endpoint_open(queue->legacy, &endpoint->domain->base, why);
    struct fabric_link *link = ofi_link_open(endpoint->legacy, options, local, why);
    if (link)
        link->endpoint = base;
    return link;
}

static struct fabric_mr *mr_for(struct fabric_link *link, struct fabric_mr *mr)
{
    return link->endpoint == &OFI_LINK(link)->endpoint->base ? mr : OFI_MR(mr)->legacy;
}

static enum fabric_post post_write(struct fabric_link *link, const struct fabric_write *write)
{
    struct fabric_write own = *write;
    own.mr = mr_for(link, write->mr);
    return ofi_write(link, &own);
}

static enum fabric_post post_flush(struct fabric_link *link, struct fabric_mr *mr, uint64_t offset,
                                   void *context)
{
    return ofi_flush(link, mr_for(link, mr), offset, context);
}

static void cancel_endpoint(struct fabric_endpoint *base)
{
    if (OFI_ENDPOINT(base)->legacy)
        ofi_endpoint_cancel(OFI_ENDPOINT(base)->legacy);
    ofi_endpoint_cancel(base);
}

static void close_endpoint(struct fabric_endpoint *base)
{
    if (OFI_ENDPOINT(base)->legacy)
        ofi_endpoint_close(OFI_ENDPOINT(base)->legacy);
    ofi_endpoint_close(base);
}

static unsigned poll_queue(struct fabric_queue *base, struct fabric_event *events,
                           unsigned capacity)
{
    struct fabric_queue *twin = OFI_QUEUE(base)->legacy;
    unsigned count = twin ? ofi_poll(twin, events, (capacity + 1) / 2) : 0;
    bool twin_has_more = twin && count == (capacity + 1) / 2;
    count += ofi_poll(base, events + count, capacity - count);
    /* Not a poll, which would take back the packets that the first has given out. */
    while (twin_has_more && count < capacity) {
        twin_has_more = ofi_read_completions(OFI_QUEUE(twin), capacity - count);
        count += backlog_take(&OFI_QUEUE(twin)->backlog, events + count, capacity - count);
    }
    return count;
}

static bool arm_queue(struct fabric_queue *base)
{
    struct fabric_queue *twin = OFI_QUEUE(base)->legacy;
    return (!twin || ofi_arm(twin)) && ofi_arm(base);
}

static void close_queue(struct fabric_queue *base)
{
    if (OFI_QUEUE(base)->legacy)
        ofi_queue_close(OFI_QUEUE(base)->legacy);
    ofi_queue_close(base);
}

static void close_fabric(struct fabric *base)
{
    if (OFI_FABRIC(base)->legacy)
        ofi_fabric_close(&OFI_FABRIC(base)->legacy->base);
    ofi_fabric_close(base);
}

void ofi_allow_legacy(struct ofi_fabric *fabric,
                      const struct fabric_traits *(*load)(struct fabric *base, struct error *why))
{
    struct fabric_ops *ops = &fabric->ops;
    *ops = *fabric->base.ops;
    fabric->base.ops = ops;
    ops->load_legacy = load;
    ops->close = close_fabric;
    ops->mr_open = open_mr;
    ops->mr_close = close_mr;
    ops->queue_close = close_queue;
    ops->poll = poll_queue;
    ops->arm = arm_queue;
    ops->endpoint_cancel = cancel_endpoint;
    ops->endpoint_close = close_endpoint;
    ops->link_open = open_link;
    ops->write = post_write;
    ops->flush = post_flush;
}
