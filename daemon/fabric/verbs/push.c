/* Pushing a closed link's writes into the GPU. They may still be in its NIC's path over PCIe, where
 * a flush through another NIC does not reach them. A command thread. */
#include <sched.h>

#include "common/clock.h"
#include "daemon/fabric/verbs/objects.h"

#define READ_TIMEOUT SECOND

static bool is_up(const struct verbs_link *link)
{
    return verbs_port_path(link->endpoint->queue->port).up;
}

static bool read_byte(struct verbs_link *loop, const struct verbs_mr *mr)
{
    struct ibv_sge piece;
    struct ibv_send_wr read = {.sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *refused;
    struct ibv_wc completion;
    verbs_aim_read(loop->endpoint, &read, &mr->base, 0);
    if (ibv_post_send(loop->qp, &read, &refused) != 0)
        return false;
    for (uint64_t end = clock_now() + READ_TIMEOUT; is_up(loop) && clock_now() < end;) {
        int count = ibv_poll_cq(loop->private_cq, 1, &completion);
        if (count)
            return count > 0 && completion.status == IBV_WC_SUCCESS;
        sched_yield();
    }
    return false;
}

/* The job may have several GPUs, and the back end does not know which was written. */
static bool read_each_region(struct verbs_link *loop)
{
    struct verbs_domain *domain = loop->endpoint->domain;
    bool all = true;
    pthread_mutex_lock(&domain->lock);
    LIST_EACH (struct verbs_mr, mr, &domain->mrs, in_domain)
        if (mr->memory.kind != FABRIC_MEMORY_HOST && mr->pd == loop->endpoint->pd)
            all = all && read_byte(loop, mr);
    pthread_mutex_unlock(&domain->lock);
    return all;
}

/* It has a completion queue of its own, so that it can wait here without the worker. */
static bool read_back(struct verbs_link *link)
{
    struct verbs_endpoint *endpoint = link->endpoint;
    struct verbs_link loop = {
        .endpoint = endpoint,
        .parent = link,
        .path = verbs_port_path(endpoint->queue->port),
        .private_cq = ibv_create_cq(endpoint->cq->context->verbs, VERBS_SEND_DEPTH, NULL, NULL, 0)};
    if (!loop.private_cq)
        return false;
    bool done = verbs_qp_make_loopback(&loop) && read_each_region(&loop);
    verbs_qp_destroy(&loop);
    ibv_destroy_cq(loop.private_cq);
    return done;
}

/* A port that is down cannot read. Deregistering ends all access too, and breaks no link that the
 * port has not broken already. */
void verbs_push_writes(struct verbs_link *link)
{
    bool is_done = link->endpoint->cq->context->dead || (is_up(link) && read_back(link));
    if (!is_done && !is_up(link))
        verbs_domain_withdraw_gpus(link->endpoint->domain);
}
