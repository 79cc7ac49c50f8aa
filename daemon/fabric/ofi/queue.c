/* A worker's completion queue: opening it, polling it and sleeping on it. */
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/ofi/objects.h"

/* libfabric 2 deprecates wait sets, which are used only with libfabric 1. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum {
    CQ_SIZE = 4096
};

/* In libfabric 1.17, fi_trywait on TCP leaves the descriptor readable for ever. Waiting on a wait
 * set, even for no time, resets it. */
static bool open_wait_set(struct ofi_queue *queue, struct error *why)
{
    struct ofi_fabric *fabric = queue->fabric;
    if (!fabric->provider->streams || FI_MAJOR(libfabric.version()) > 1)
        return true;
    struct fi_wait_attr attributes = {.wait_obj = FI_WAIT_FD};
    return ofi_check(fi_wait_open(fabric->fid, &attributes, &queue->wait_set), fabric,
                     "open a wait set", why);
}

static bool open_cq(struct ofi_queue *queue, struct error *why)
{
    struct fi_cq_attr attributes = {
        .size = queue->fabric->provider->cq_size ?: CQ_SIZE,
        .format = FI_CQ_FORMAT_DATA,
        .wait_obj = queue->wait_set ? FI_WAIT_SET : FI_WAIT_FD,
        .wait_set = queue->wait_set,
    };
    int status = queue->fabric->provider->cannot_wait
                     ? -FI_ENOSYS
                     : fi_cq_open(queue->domain, &attributes, &queue->cq, NULL);
    if (status == -FI_ENOSYS) {
        attributes.wait_obj = FI_WAIT_NONE;
        status = fi_cq_open(queue->domain, &attributes, &queue->cq, NULL);
    }
    if (status || fi_control(&queue->cq->fid, FI_GETWAIT, &queue->base.wait_fd) != 0)
        queue->base.wait_fd = -1;
    return ofi_check(status, queue->fabric, "open a completion queue", why);
}

static bool open_eq(struct ofi_queue *queue, struct error *why)
{
    struct ofi_fabric *fabric = queue->fabric;
    struct fi_eq_attr attributes = {.wait_obj = FI_WAIT_NONE};
    return !fabric->provider->needs_event_queue ||
           ofi_check(fi_eq_open(fabric->fid, &attributes, &queue->eq, NULL), fabric,
                     "open an event queue", why);
}

static bool open_domain(struct ofi_queue *queue, struct error *why)
{
    struct ofi_fabric *fabric = queue->fabric;
    queue->domain = fabric->domain;
    if (queue->domain)
        return true;
    int status = fi_domain(fabric->fid, fabric->info, &queue->domain, NULL);
    return ofi_check(status, fabric, "open libfabric's domain", why);
}

struct fabric_queue *ofi_queue_open(struct fabric *fabric, struct error *why)
{
    struct ofi_queue *queue = NEW(struct ofi_queue);
    queue->base.fabric = fabric;
    queue->fabric = OFI_FABRIC(fabric);
    if (open_domain(queue, why) && open_wait_set(queue, why) && open_cq(queue, why) &&
        open_eq(queue, why))
        return &queue->base;
    ofi_queue_close(&queue->base);
    return NULL;
}

void ofi_queue_close(struct fabric_queue *base)
{
    struct ofi_queue *queue = OFI_QUEUE(base);
    ofi_operations_destroy(queue);
    OFI_CLOSE(queue->eq);
    OFI_CLOSE(queue->cq);
    OFI_CLOSE(queue->wait_set);
    if (queue->domain != queue->fabric->domain)
        OFI_CLOSE(queue->domain);
    backlog_free(&queue->backlog);
    free(queue);
}

static void recycle_receives(struct ofi_queue *queue)
{
    LIST_EACH (struct ofi_operation, operation, &queue->spent, member) {
        if (operation->seen_at > queue->backlog.taken)
            return;
        if (operation->ep)
            ofi_post_receive(operation);
        else
            ofi_operation_free(queue, operation);
    }
}

unsigned ofi_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity)
{
    struct ofi_queue *queue = OFI_QUEUE(base);
    backlog_release(&queue->backlog);
    recycle_receives(queue);
    if (queue->fabric->provider->remembers_peers)
        ofi_watch(queue);

    unsigned count = backlog_take(&queue->backlog, events, capacity);
    for (bool more = true; more && count < capacity;) {
        more = ofi_read_completions(queue, capacity - count);
        while (!list_is_empty(&queue->doomed))
            ofi_endpoint_cancel(&LIST_POP(&queue->doomed, struct ofi_endpoint, in_doomed)->base);
        ofi_start_held(queue);
        count += backlog_take(&queue->backlog, events + count, capacity - count);
    }
    return count;
}

bool ofi_arm(struct fabric_queue *base)
{
    struct ofi_queue *queue = OFI_QUEUE(base);
    if (backlog_count(&queue->backlog) || !list_is_empty(&queue->spent) ||
        !list_is_empty(&queue->ready) || !list_is_empty(&queue->doomed))
        return false;
    if (base->wait_fd < 0)
        return true;
    if (queue->wait_set)
        return fi_wait(queue->wait_set, 0) == -FI_ETIMEDOUT;
    struct fid *cq = &queue->cq->fid;
    return fi_trywait(queue->fabric->fid, &cq, 1) == 0;
}
