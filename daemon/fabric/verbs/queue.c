/* A worker's completion queue: opening it, polling it and sleeping on it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    CQ_SIZE = 65535
};

static bool watch(const struct verbs_queue *queue, int fd)
{
    struct epoll_event readable = {.events = EPOLLIN};
    return epoll_ctl(queue->base.wait_fd, EPOLL_CTL_ADD, fd, &readable) == 0;
}

/* Spreads the workers' interrupts. */
static int next_vector(const struct ibv_context *context)
{
    static atomic_uint queues;
    return context->num_comp_vectors > 0 ? (int)(queues++ % context->num_comp_vectors) : 0;
}

static bool create(struct verbs_cq *cq, struct verbs_queue *queue, struct error *why)
{
    struct ibv_context *context = cq->context->verbs;
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    if (!channel || !verbs_set_nonblocking(channel->fd) || !watch(queue, channel->fd))
        verbs_cannot_create(queue->port, "a completion channel", why);
    else if (!(cq->verbs = ibv_create_cq(context, cq->size, NULL, channel, next_vector(context))))
        verbs_cannot_create(queue->port, "a completion queue", why);
    if (cq->verbs)
        cq->channel = channel;
    else if (channel)
        ibv_destroy_comp_channel(channel);
    return cq->verbs;
}

bool verbs_cq_create(struct verbs_cq *cq, struct verbs_queue *queue, struct error *why)
{
    pthread_mutex_lock(&cq->lock);
    bool exists = cq->verbs || create(cq, queue, why);
    pthread_mutex_unlock(&cq->lock);
    return exists;
}

static void destroy(struct verbs_command *command)
{
    struct verbs_cq *cq = CONTAINER_OF(command, struct verbs_cq, command);
    if (cq->verbs) {
        ibv_destroy_cq(cq->verbs);
        ibv_destroy_comp_channel(cq->channel);
    }
    verbs_context_release(cq->context);
    free(cq);
}

static void retire_cq(struct verbs_queue *queue)
{
    if (!queue->cq)
        return;
    if (queue->cq->channel)
        epoll_ctl(queue->base.wait_fd, EPOLL_CTL_DEL, queue->cq->channel->fd, NULL);
    verbs_command_submit(&queue->cq->command, destroy);
    queue->polled = NULL;
    queue->armed = false;
}

void verbs_queue_renew(struct verbs_queue *queue)
{
    if (queue->cq && !queue->cq->context->dead)
        return;
    retire_cq(queue);
    struct device_context *context = verbs_context_take(queue->port->device);
    int size = context->attributes.max_cqe < CQ_SIZE ? context->attributes.max_cqe : CQ_SIZE;
    queue->cq = NEW(struct verbs_cq);
    *queue->cq =
        (struct verbs_cq){.context = context, .size = size, .lock = PTHREAD_MUTEX_INITIALIZER};
    queue->send_room = size / 4;
    queue->receive_room = size - queue->send_room;
}

struct fabric_queue *verbs_queue_open(struct fabric *fabric, struct error *why)
{
    struct verbs_queue *queue = NEW(struct verbs_queue);
    queue->base = (struct fabric_queue){.fabric = fabric, .wait_fd = epoll_create1(EPOLL_CLOEXEC)};
    queue->port = VERBS_PORT(fabric);
    queue->mailbox.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (queue->base.wait_fd >= 0 && queue->mailbox.wake_fd >= 0 &&
        watch(queue, queue->mailbox.wake_fd))
        return &queue->base;
    verbs_cannot_create(queue->port, "a wait set", why);
    close(queue->base.wait_fd);
    close(queue->mailbox.wake_fd);
    free(queue);
    return NULL;
}

void verbs_queue_close(struct fabric_queue *base)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    retire_cq(queue);
    /* The command that replied last may still be touching the mailbox. */
    verbs_commands_wait();
    close(queue->base.wait_fd);
    close(queue->mailbox.wake_fd);
    LIST_EACH (struct verbs_request, request, &queue->idle, member)
        free(request);
    backlog_free(&queue->backlog);
    free(queue);
}

static void post_receives(struct verbs_queue *queue)
{
    LIST_EACH (struct verbs_receive, receive, &queue->spent, in_spent) {
        if (receive->seen_at > queue->backlog.taken)
            return;
        list_remove(&receive->in_spent);
        struct ibv_sge piece = {(uintptr_t)receive->buffer, FABRIC_PACKET_MAX, receive->lkey};
        struct ibv_recv_wr wr = {.wr_id = (uintptr_t)receive, .sg_list = &piece, .num_sge = 1},
                           *bad;
        ibv_post_srq_recv(receive->endpoint->srq, &wr, &bad);
    }
}

unsigned verbs_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    backlog_release(&queue->backlog);
    mailbox_run(&queue->mailbox);
    post_receives(queue);

    unsigned count = backlog_take(&queue->backlog, events, capacity);
    for (bool more = true; more && count < capacity;) {
        more = verbs_read_completions(queue, capacity - count);
        count += backlog_take(&queue->backlog, events + count, capacity - count);
    }
    return count;
}

static bool arm_cq(struct verbs_queue *queue)
{
    struct ibv_cq *cq;
    void *context;
    if (queue->armed && ibv_get_cq_event(queue->cq->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        queue->armed = false;
    }
    if (!queue->armed)
        queue->armed = ibv_req_notify_cq(queue->polled, 0) == 0;
    /* What came before the request raises no event. Even a send's completion is news, as it makes
     * room for posts that were refused. */
    return queue->armed && !verbs_read_completions(queue, 1);
}

bool verbs_arm(struct fabric_queue *base)
{
    struct verbs_queue *queue = VERBS_QUEUE(base);
    verbs_submit(base);
    if (backlog_count(&queue->backlog) || !list_is_empty(&queue->spent))
        return false;
    mailbox_woke(&queue->mailbox);
    return mailbox_may_sleep(&queue->mailbox) && (!queue->polled || arm_cq(queue));
}
