/* Posting, which makes no system call unless the NIC sleeps. */
#include <sched.h>
#include <string.h>

#include "tests/nic/verbs/library.h"

static void ring(struct qp *qp)
{
    struct context *context = context_of(qp->verbs.context);
    if (atomic_exchange(&qp->sends.shared->rung, true))
        return;
    atomic_uint *slot = &context->doorbells->slots[context->doorbells->claimed++ % DOORBELL_SLOTS];
    for (unsigned empty = 0; !atomic_compare_exchange_strong(slot, &empty, qp->verbs.handle);) {
        empty = 0;
        sched_yield();
    }
    alarm_ring(context->alarm);
}

static int check_room(struct ibv_context *context, const char *call, struct queue *queue,
                      uint64_t position, int pieces)
{
    if (pieces < 0 || (unsigned)pieces > queue->max_pieces)
        return violation(context, EINVAL, "%s: %d pieces, where %u are allowed", call, pieces,
                         queue->max_pieces);
    /* libfabric finds out that an EFA's queue is full by trying. */
    if (position - queue->retired >= queue->shared->size)
        return capabilities_of(context) ? ENOMEM
                                        : violation(context, ENOMEM, "%s: all %u slots are taken",
                                                    call, queue->shared->size);
    return 0;
}

static uint64_t total_length(const struct ibv_sge *pieces, int count)
{
    uint64_t length = 0;
    for (int i = 0; i < count; i++)
        length += pieces[i].length;
    return length;
}

static void copy_pieces(struct work_request *entry, const struct ibv_sge *pieces, int count)
{
    for (int i = 0; i < count; i++)
        if (pieces[i].length)
            entry->pieces[entry->piece_count++] = pieces[i];
}

void post_set_pieces(struct work_request *entry, const struct ibv_sge *pieces, int count)
{
    entry->length = total_length(pieces, count);
    copy_pieces(entry, pieces, count);
}

static void copy_inline(struct work_request *entry, const struct ibv_sge *pieces, int count)
{
    uint8_t *to = (uint8_t *)entry->pieces;
    for (int i = 0; i < count; i++)
        if (pieces[i].length)
            to = mempcpy(to, (void *)pieces[i].addr, pieces[i].length);
}

static int add_send(struct qp *qp, uint64_t position, const struct ibv_send_wr *request)
{
    struct ibv_context *context = qp->verbs.context;
    bool is_inline = request->send_flags & IBV_SEND_INLINE;
    if (qp->sends.shared->state < IBV_QPS_RTS)
        return violation(context, EINVAL, "post_send: the queue pair is not ready to send");
    if (request->opcode > IBV_WR_RDMA_READ)
        return EOPNOTSUPP;
    int error = check_room(context, "post_send", &qp->sends, position, request->num_sge);
    if (error)
        return error;
    uint64_t length = total_length(request->sg_list, request->num_sge);
    if (is_inline && (length > qp->max_inline || request->opcode == IBV_WR_RDMA_READ))
        return violation(context, ENOMEM, "post_send: %lu inline bytes, where %u are allowed",
                         length, request->opcode == IBV_WR_RDMA_READ ? 0 : qp->max_inline);

    struct work_request *entry = work_at(qp->sends.shared, position);
    *entry = (struct work_request){.id = request->wr_id,
                                   .remote_address = request->wr.rdma.remote_addr,
                                   .length = length,
                                   .opcode = request->opcode,
                                   .flags = request->send_flags,
                                   .immediate = request->imm_data,
                                   .rkey = request->wr.rdma.rkey};
    if (qp->verbs.qp_type == IBV_QPT_DRIVER) {
        if (request->opcode != IBV_WR_SEND && request->opcode != IBV_WR_SEND_WITH_IMM)
            return violation(context, EINVAL, "post_send: on EFA it takes only sends");
        entry->handle_number = ((struct ah *)request->wr.ud.ah)->number;
        entry->remote_qp = request->wr.ud.remote_qpn;
        entry->remote_qkey = request->wr.ud.remote_qkey;
    }
    (is_inline ? copy_inline : copy_pieces)(entry, request->sg_list, request->num_sge);
    return 0;
}

void post_publish(struct qp *qp, uint64_t position)
{
    struct work_queue *shared = qp->sends.shared;
    if (position == shared->posted)
        return;
    atomic_store_explicit(&shared->doorbells, shared->doorbells + 1, memory_order_relaxed);
    shared->posted = position;
    ring(qp);
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct qp *qp = (struct qp *)verbs;
    int error = 0;
    pthread_mutex_lock(&qp->sends.lock);
    uint64_t position = qp->sends.shared->posted;
    for (; request && !(error = add_send(qp, position, request)); request = request->next)
        position++;
    post_publish(qp, position);
    pthread_mutex_unlock(&qp->sends.lock);
    if (error)
        *bad = request;
    return error;
}

static int add_receives(struct ibv_context *context, const char *call, struct queue *queue,
                        struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    int error = 0;
    pthread_mutex_lock(&queue->lock);
    uint64_t position = queue->shared->posted;
    for (; request && !(error = check_room(context, call, queue, position, request->num_sge));
         request = request->next) {
        struct work_request *entry = work_at(queue->shared, position++);
        *entry = (struct work_request){.id = request->wr_id,
                                       .length = total_length(request->sg_list, request->num_sge)};
        copy_pieces(entry, request->sg_list, request->num_sge);
    }
    queue->shared->posted = position;
    pthread_mutex_unlock(&queue->lock);
    if (error)
        *bad = request;
    return error;
}

int post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct qp *qp = (struct qp *)verbs;
    if (verbs->srq || qp->sends.shared->state == IBV_QPS_RESET) {
        *bad = request;
        return violation(verbs->context, EINVAL, "post_recv: the queue pair %s",
                         verbs->srq ? "has a shared receive queue" : "is in RESET");
    }
    int error = add_receives(verbs->context, "post_recv", &qp->receives, request, bad);
    if (qp->sends.shared->state == IBV_QPS_ERR)
        ring(qp);
    return error;
}

int post_shared_receive(struct ibv_srq *verbs, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **bad)
{
    return add_receives(verbs->context, "post_srq_recv", &((struct srq *)verbs)->receives, request,
                        bad);
}
