/* A worker's completion queue: opening it, polling it and sleeping on it. */
#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    CQ_SIZE = 65535
};

/* Spreads the workers' interrupts. */
static int next_vector(const struct ibv_context *context)
{
    static atomic_uint queues;
    return context->num_comp_vectors > 0 ? (int)(queues++ % context->num_comp_vectors) : 0;
}

static bool create_cq(struct verbs_queue *queue, struct reason *why)
{
    struct verbs_device *device = queue->port->device;
    int size = device->attributes.max_cqe < CQ_SIZE ? device->attributes.max_cqe : CQ_SIZE;
    queue->channel = ibv_create_comp_channel(device->context);
    if (!queue->channel || !verbs_set_nonblocking(queue->channel->fd))
        return verbs_cannot_create(queue->port, "a completion channel", why);
    queue->cq =
        ibv_create_cq(device->context, size, NULL, queue->channel, next_vector(device->context));
    if (!queue->cq)
        return verbs_cannot_create(queue->port, "a completion queue", why);
    queue->base.wait_fd = queue->channel->fd;
    queue->send_room = size / 4;
    queue->receive_room = size - queue->send_room;
    return true;
}

struct fabric_queue *verbs_queue_open(struct fabric *fabric, struct reason *why)
{
    struct verbs_queue *queue = NEW(struct verbs_queue);
    queue->base.fabric = fabric;
    queue->port = VERBS_PORT(fabric);
    if (create_cq(queue, why))
        return &queue->base;
    verbs_queue_close(&queue->base);
    return NULL;
}

void verbs_queue_close(struct fabric_queue *base)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    if (queue->cq)
        ibv_destroy_cq(queue->cq);
    if (queue->channel)
        ibv_destroy_comp_channel(queue->channel);
    LIST_EACH (struct verbs_request, request, &queue->idle, member)
        free(request);
    backlog_free(&queue->backlog);
    free(queue);
}

static void recycle_receives(struct verbs_queue *queue)
{
    LIST_EACH (struct verbs_receive, receive, &queue->spent, in_spent) {
        if (receive->seen_at > queue->backlog.taken)
            return;
        list_remove(&receive->in_spent);
        if (receive->endpoint->srq)
            verbs_post_receive(receive);
    }
}

unsigned verbs_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    backlog_release(&queue->backlog);
    recycle_receives(queue);

    unsigned count = backlog_take(&queue->backlog, events, capacity);
    for (bool more = true; more && count < capacity;) {
        more = verbs_read_completions(queue, capacity - count);
        count += backlog_take(&queue->backlog, events + count, capacity - count);
    }
    return count;
}

static bool has_work(const struct verbs_queue *queue)
{
    return backlog_count(&queue->backlog) || !list_is_empty(&queue->spent);
}

bool verbs_arm(struct fabric_queue *base)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    verbs_submit(base);
    if (has_work(queue))
        return false;
    struct ibv_cq *cq;
    void *context;
    if (queue->armed && ibv_get_cq_event(queue->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        queue->armed = false;
    }
    if (!queue->armed)
        queue->armed = ibv_req_notify_cq(queue->cq, 0) == 0;
    /* What came before the request raises no event. Even a send's completion is news, as it makes
     * room for posts that were refused. */
    return queue->armed && !verbs_read_completions(queue, 1);
}
