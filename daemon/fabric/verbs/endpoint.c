/* The receive queue and packet buffers that a client's links on one worker share. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/base/alloc.h"
#include "daemon/fabric/explain.h"
#include "daemon/fabric/verbs/objects.h"

enum {
    BUFFERS_SIZE = (VERBS_RECEIVES + VERBS_SEND_BUFFERS + 1) * FABRIC_PACKET_MAX
};

static bool register_buffers(struct verbs_endpoint *endpoint, struct reason *why)
{
    char *buffers =
        mmap(NULL, BUFFERS_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers != MAP_FAILED)
        endpoint->mr = ibv_reg_mr_iova2(endpoint->domain->pd, buffers, BUFFERS_SIZE,
                                        (uintptr_t)buffers, IBV_ACCESS_LOCAL_WRITE);
    if (!endpoint->mr) {
        explain_registration(why, endpoint->queue->port->name,
                             &(struct fabric_memory){.length = BUFFERS_SIZE}, errno);
        if (buffers != MAP_FAILED)
            munmap(buffers, BUFFERS_SIZE);
        return false;
    }
    endpoint->buffers = buffers;
    for (size_t i = 0; i < VERBS_RECEIVES; i++, buffers += FABRIC_PACKET_MAX)
        endpoint->receives[i] =
            (struct verbs_receive){VERBS_RECEIVE, .endpoint = endpoint, .buffer = buffers};
    for (; endpoint->free_send_buffers < VERBS_SEND_BUFFERS; buffers += FABRIC_PACKET_MAX)
        endpoint->send_buffers[endpoint->free_send_buffers++] = buffers;
    endpoint->scratch = buffers;
    return true;
}

static bool has_room(struct verbs_queue *queue, struct reason *why)
{
    if (queue->receive_room >= VERBS_RECEIVES)
        return true;
    reason_set(why, "%s: a worker's completion queue has no room for another job",
               queue->port->name);
    ledger_explain(&queue->port->device->queue_pairs, why);
    return false;
}

struct fabric_endpoint *verbs_endpoint_open(struct fabric_queue *queue,
                                            struct fabric_domain *domain, struct reason *why)
{
    struct verbs_endpoint *endpoint = NEW(struct verbs_endpoint);
    endpoint->base.queue = queue;
    endpoint->queue = VERBS_QUEUE(queue);
    endpoint->domain = VERBS_DOMAIN(domain);
    if (!has_room(endpoint->queue, why) || !register_buffers(endpoint, why)) {
        free(endpoint);
        return NULL;
    }
    endpoint->queue->receive_room -= VERBS_RECEIVES;
    return &endpoint->base;
}

int verbs_post_receive(struct verbs_receive *receive)
{
    struct verbs_endpoint *endpoint = receive->endpoint;
    struct ibv_sge piece = {(uintptr_t)receive->buffer, FABRIC_PACKET_MAX, endpoint->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = (uintptr_t)receive, .sg_list = &piece, .num_sge = 1}, *bad;
    return ibv_post_srq_recv(endpoint->srq, &wr, &bad);
}

static void destroy_srq(struct verbs_endpoint *endpoint)
{
    if (endpoint->srq)
        ibv_destroy_srq(endpoint->srq);
    endpoint->srq = NULL;
}

/* A queue pair that is destroyed in the middle of a packet can take a receive with it. So the
 * queue starts afresh whenever no link is using it. */
bool verbs_endpoint_prepare(struct verbs_endpoint *endpoint, struct reason *why)
{
    if (!list_is_empty(&endpoint->links))
        return true;
    destroy_srq(endpoint);
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = VERBS_RECEIVES, .max_sge = 1}};
    endpoint->srq = ibv_create_srq(endpoint->domain->pd, &attributes);
    if (!endpoint->srq)
        return verbs_cannot_create(endpoint->queue->port, "a shared receive queue", why);
    for (size_t i = 0; i < VERBS_RECEIVES; i++) {
        struct verbs_receive *receive = &endpoint->receives[i];
        errno = list_is_linked(&receive->in_spent) ? 0 : verbs_post_receive(receive);
        if (errno)
            return verbs_cannot_create(endpoint->queue->port, "a receive", why);
    }
    return true;
}

void verbs_endpoint_close(struct fabric_endpoint *base)
{
    struct verbs_endpoint *endpoint = VERBS_ENDPOINT(base);
    struct verbs_queue *queue = endpoint->queue;
    if (endpoint->loopback)
        verbs_link_close(&endpoint->loopback->base, false);
    destroy_srq(endpoint);
    verbs_drain_completions(queue);
    for (size_t i = 0; i < VERBS_RECEIVES; i++)
        list_remove(&endpoint->receives[i].in_spent);
    backlog_withdraw_packets(&queue->backlog, endpoint->buffers, BUFFERS_SIZE);
    queue->receive_room += VERBS_RECEIVES;
    ibv_dereg_mr(endpoint->mr);
    munmap(endpoint->buffers, BUFFERS_SIZE);
    free(endpoint);
}
