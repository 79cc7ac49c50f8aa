#include "daemon/fabric/tcp/legacy.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/fabric/ofi/library.h"
#include "daemon/fabric/ofi/ofi.h"

const struct fabric_traits *legacy_load(struct fabric *base, struct error *why)
{
    struct tcp_fabric *fabric = TCP_FABRIC(base);
    if (!fabric->legacy)
        fabric->legacy = ofi_tcp_open(&fabric->nic, why);
    if (!fabric->legacy)
        return NULL;
    struct fabric_traits *traits = &fabric->legacy->traits;
    ofi_describe_version(traits->library_version, sizeof traits->library_version);
    return traits;
}

bool legacy_register(struct tcp_mr *mr, struct error *why)
{
    struct tcp_queue *queue = mr->queue;
    if (!queue->legacy || mr->legacy)
        return true;
    mr->legacy = legacy_ops(queue)->mr_open(queue->legacy_domain, queue->legacy, &mr->memory, why);
    /* Peers are told one key and base, whichever way they come. */
    assert(!mr->legacy || (mr->legacy->key == mr->base.key && !mr->legacy->remote_base));
    return mr->legacy;
}

void legacy_deregister(struct tcp_mr *mr)
{
    if (mr->legacy)
        legacy_ops(mr->queue)->mr_close(mr->legacy);
}

static bool prepare_queue(struct tcp_queue *queue, struct error *why)
{
    struct fabric *fabric = queue->fabric->legacy;
    if (queue->polls_legacy)
        return true;
    if (!queue->legacy_domain &&
        !(queue->legacy_domain = fabric->ops->domain_open(fabric, "links to old daemons", why)))
        return false;
    if (!queue->legacy && !(queue->legacy = fabric->ops->queue_open(fabric, why)))
        return false;
    LIST_EACH (struct tcp_mr, mr, &queue->all_mrs, in_queue)
        if (!legacy_register(mr, why))
            return false;
    /* It only wakes the worker, so it needs no data. */
    struct epoll_event event = {.events = EPOLLIN};
    queue->polls_legacy =
        epoll_ctl(queue->base.wait_fd, EPOLL_CTL_ADD, queue->legacy->wait_fd, &event) == 0;
    return queue->polls_legacy || failed(why, ERROR_NIC, "%s: cannot wait for libfabric: %s",
                                         queue->fabric->nic.name, strerror(errno));
}

static void give_back_endpoint(struct tcp_queue *queue, struct tcp_endpoint *endpoint)
{
    if (--endpoint->legacy_links)
        return;
    legacy_ops(queue)->endpoint_close(endpoint->legacy);
    endpoint->legacy = NULL;
    queue->legacy_endpoints--;
}

bool legacy_link_open(struct tcp_link *link, const struct fabric_link_options *options,
                      struct fabric_address *local, struct error *why)
{
    struct tcp_queue *queue = link->queue;
    struct tcp_endpoint *endpoint = TCP_ENDPOINT(link->base.endpoint);
    const struct fabric_ops *ops = legacy_ops(queue);
    if (!prepare_queue(queue, why))
        return false;
    if (!endpoint->legacy) {
        if (!(endpoint->legacy = ops->endpoint_open(queue->legacy, queue->legacy_domain, why)))
            return false;
        queue->legacy_endpoints++;
    }
    endpoint->legacy_links++;
    link->legacy = ops->link_open(endpoint->legacy, options, local, why);
    if (!link->legacy)
        give_back_endpoint(queue, endpoint);
    return link->legacy;
}

void legacy_link_close(struct tcp_link *link, bool fence)
{
    legacy_ops(link->queue)->link_close(link->legacy, fence);
    give_back_endpoint(link->queue, TCP_ENDPOINT(link->base.endpoint));
}

unsigned legacy_poll(struct tcp_queue *queue, struct fabric_event *events, unsigned capacity)
{
    unsigned count = legacy_ops(queue)->poll(queue->legacy, events, capacity);
    if (count < capacity && !queue->legacy_endpoints) {
        epoll_ctl(queue->base.wait_fd, EPOLL_CTL_DEL, queue->legacy->wait_fd, NULL);
        queue->polls_legacy = false;
    }
    return count;
}

void legacy_queue_close(struct tcp_queue *queue)
{
    if (queue->legacy)
        legacy_ops(queue)->queue_close(queue->legacy);
    if (queue->legacy_domain)
        legacy_ops(queue)->domain_close(queue->legacy_domain);
}
