/* Queue pairs and shared receive queues. */
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/nic/verbs/library.h"

static bool queue_map(struct queue *queue, const struct fds *taken, unsigned index, unsigned pieces)
{
    queue->shared = map_shared(taken, index);
    queue->max_pieces = pieces;
    return queue->shared;
}

static void queue_unmap(struct queue *queue)
{
    if (queue->shared)
        munmap(queue->shared, work_queue_bytes(queue->shared->size, queue->shared->stride));
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init_attr)
{
    struct message message = {.command = CREATE_SRQ, .srq = {pd->handle, .attr = init_attr->attr}};
    struct fds taken = {0};
    if (command_with(pd->context, &message, NULL, &taken))
        return NULL;
    struct srq *srq = calloc(1, sizeof *srq);
    bool mapped = srq && queue_map(&srq->receives, &taken, 0, message.srq.attr.max_sge);
    fds_close(&taken);
    if (!mapped) {
        command_on(pd->context, DESTROY_SRQ, message.handle);
        free(srq);
        return fail_with(ENOMEM);
    }
    init_attr->attr = message.srq.attr;
    srq->verbs = (struct ibv_srq){.context = pd->context,
                                  .srq_context = init_attr->srq_context,
                                  .pd = pd,
                                  .handle = message.handle};
    subject_add(pd->context, &context_of(pd->context)->others, &srq->subject, message.handle, srq);
    return &srq->verbs;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    return command(srq->context, &(struct message){.command = MODIFY_SRQ,
                                                   .handle = srq->handle,
                                                   .srq = {.mask = mask, .attr = *attr}});
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
    struct message message = {.command = QUERY_SRQ, .handle = srq->handle};
    int error = command(srq->context, &message);
    if (!error)
        *attr = message.srq.attr;
    return error;
}

int ibv_destroy_srq(struct ibv_srq *verbs_srq)
{
    struct srq *srq = (struct srq *)verbs_srq;
    int error = command_on(verbs_srq->context, DESTROY_SRQ, verbs_srq->handle);
    if (error)
        return error;
    subject_remove(verbs_srq->context, &srq->subject);
    queue_unmap(&srq->receives);
    free(srq);
    return 0;
}

static void free_qp(struct qp *qp)
{
    queue_unmap(&qp->sends);
    queue_unmap(&qp->receives);
    free(qp);
}

static int make_qp(struct qp *qp, struct ibv_pd *pd, struct ibv_qp_init_attr *wanted,
                   bool unsolicited)
{
    struct message message = {.command = CREATE_QP,
                              .qp = {.pd = pd->handle,
                                     .send_cq = wanted->send_cq->handle,
                                     .recv_cq = wanted->recv_cq->handle,
                                     .srq = wanted->srq ? wanted->srq->handle : 0,
                                     .owner = (uintptr_t)qp,
                                     .signal_all = wanted->sq_sig_all,
                                     .srd = wanted->qp_type == IBV_QPT_DRIVER,
                                     .unsolicited = unsolicited,
                                     .attr.cap = wanted->cap}};
    const struct ibv_qp_cap *granted = &message.qp.attr.cap;
    struct fds taken = {0};
    int error = command_with(pd->context, &message, NULL, &taken);
    if (error)
        return error;
    bool mapped = queue_map(&qp->sends, &taken, 0, granted->max_send_sge) &&
                  (wanted->srq || queue_map(&qp->receives, &taken, 1, granted->max_recv_sge));
    fds_close(&taken);
    if (!mapped) {
        command_on(pd->context, DESTROY_QP, message.handle);
        return ENOMEM;
    }
    wanted->cap = *granted;
    qp->max_inline = granted->max_inline_data;
    qp->signal_all = wanted->sq_sig_all;
    qp->verbs = (struct ibv_qp){.context = pd->context,
                                .qp_context = wanted->qp_context,
                                .pd = pd,
                                .send_cq = wanted->send_cq,
                                .recv_cq = wanted->recv_cq,
                                .srq = wanted->srq,
                                .handle = message.handle,
                                .qp_num = message.qp.number,
                                .qp_type = wanted->qp_type};
    subject_add(pd->context, &context_of(pd->context)->others, &qp->subject, message.handle, qp);
    return 0;
}

struct qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted, bool unsolicited)
{
    struct ibv_context *context = pd->context;
    if (!wanted->send_cq || !wanted->recv_cq || wanted->send_cq->context != context ||
        wanted->recv_cq->context != context || (wanted->srq && wanted->srq->context != context))
        return fail_with(violation(context, EINVAL, "create_qp: a queue is missing or foreign"));
    struct qp *qp = calloc(1, sizeof *qp);
    if (!qp)
        return NULL;
    int error = make_qp(qp, pd, wanted, unsolicited);
    if (!error)
        return qp;
    free_qp(qp);
    return fail_with(error);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init_attr)
{
    return init_attr->qp_type == IBV_QPT_RC ? (struct ibv_qp *)qp_create(pd, init_attr, false)
                                            : fail_with(EOPNOTSUPP);
}

static void discard_completions(struct qp *qp)
{
    cq_discard(qp->verbs.recv_cq, qp);
    if (qp->verbs.send_cq != qp->verbs.recv_cq)
        cq_discard(qp->verbs.send_cq, qp);
}

int ibv_modify_qp(struct ibv_qp *verbs_qp, struct ibv_qp_attr *attr, int mask)
{
    struct qp *qp = (struct qp *)verbs_qp;
    int error = command(verbs_qp->context, &(struct message){.command = MODIFY_QP,
                                                             .handle = verbs_qp->handle,
                                                             .qp = {.mask = mask, .attr = *attr}});
    if (error || !(mask & IBV_QP_STATE))
        return error;
    verbs_qp->state = attr->qp_state;
    if (attr->qp_state == IBV_QPS_RESET) {
        discard_completions(qp);
        qp->sends.retired = qp->sends.shared->posted;
        if (qp->receives.shared)
            qp->receives.retired = qp->receives.shared->posted;
    }
    return 0;
}

int ibv_query_qp(struct ibv_qp *verbs_qp, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init_attr)
{
    struct message message = {.command = QUERY_QP, .handle = verbs_qp->handle};
    int error = command(verbs_qp->context, &message);
    if (error)
        return error;
    *attr = message.qp.attr;
    if (mask & IBV_QP_STATE)
        verbs_qp->state = attr->qp_state;
    *init_attr = (struct ibv_qp_init_attr){.qp_context = verbs_qp->qp_context,
                                           .send_cq = verbs_qp->send_cq,
                                           .recv_cq = verbs_qp->recv_cq,
                                           .srq = verbs_qp->srq,
                                           .cap = attr->cap,
                                           .qp_type = verbs_qp->qp_type,
                                           .sq_sig_all = ((struct qp *)verbs_qp)->signal_all};
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs_qp)
{
    struct qp *qp = (struct qp *)verbs_qp;
    int error = command_on(verbs_qp->context, DESTROY_QP, verbs_qp->handle);
    if (error)
        return error;
    subject_remove(verbs_qp->context, &qp->subject);
    discard_completions(qp);
    free_qp(qp);
    return 0;
}

static int exchange_ece(struct ibv_qp *qp, enum command which, struct ibv_ece *ece)
{
    struct message message = {.command = which, .handle = qp->handle, .ece = *ece};
    int error = command(qp->context, &message);
    if (!error)
        *ece = message.ece;
    return error;
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    return exchange_ece(qp, QUERY_ECE, ece);
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    return exchange_ece(qp, SET_ECE, ece);
}
