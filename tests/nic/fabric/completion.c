#include "tests/nic/fabric/completion.h"

#include <string.h>

#include "tests/nic/fabric/engine.h"

static void notify(struct cq *cq, bool solicited)
{
    unsigned wanted = ARMED_FOR_ALL | (solicited ? ARMED_FOR_SOLICITED : 0);
    struct event_record record = {.subject = cq->object.handle};
    if (cq->shared->armed & wanted && atomic_exchange(&cq->shared->armed, 0) && cq->channel >= 0 &&
        write(cq->channel, &record, sizeof record) < 0)
        return;
}

void complete(struct cq *cq, const struct completion *entry, bool solicited)
{
    struct completion_queue *shared = cq->shared;
    if (cq->broken)
        return;
    pthread_mutex_lock(&cq->lock);
    uint64_t position = shared->produced;
    bool full = position - shared->consumed == shared->size;
    if (!full) {
        shared->entries[position % shared->size] = *entry;
        count(cq->object.context->nic, COMPLETIONS, 1);
        shared->produced = position + 1;
    }
    pthread_mutex_unlock(&cq->lock);
    if (full) {
        violation(cq->object.context, 0, "a completion queue of %u has overrun", shared->size);
        cq_break(cq);
    } else {
        notify(cq, solicited || entry->wc.status);
    }
}

/* Only the id, the status and the queue pair's number mean anything after a failure. */
static struct ibv_wc failure(uint64_t id, enum ibv_wc_status status)
{
    static const uint8_t mlx5_syndromes[IBV_WC_GENERAL_ERR + 1] = {
        [IBV_WC_LOC_PROT_ERR] = 0x51,    [IBV_WC_WR_FLUSH_ERR] = 0xf9,
        [IBV_WC_REM_INV_REQ_ERR] = 0x8a, [IBV_WC_REM_ACCESS_ERR] = 0x88,
        [IBV_WC_RETRY_EXC_ERR] = 0x81,   [IBV_WC_RNR_RETRY_EXC_ERR] = 0x87};
    return (struct ibv_wc){.wr_id = id,
                           .status = status,
                           .vendor_err = mlx5_syndromes[status],
                           .opcode = (enum ibv_wc_opcode)0x7fff,
                           .byte_len = 0x7fff,
                           .imm_data = 0x7fff,
                           .wc_flags = 0x7fff};
}

void complete_send(struct qp *qp, enum ibv_wc_status status)
{
    const struct work_request *request = work_at(qp->sends, qp->requester.acknowledged++);
    struct completion entry = {
        .wc = {.wr_id = request->id,
               .opcode = request->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ
                         : request->opcode >= IBV_WR_SEND    ? IBV_WC_SEND
                                                             : IBV_WC_RDMA_WRITE,
               .byte_len = request->opcode == IBV_WR_RDMA_READ ? request->length : 0},
        .owner = qp->owner,
        .retires = qp->requester.acknowledged};
    if (status)
        entry.wc = failure(request->id, status);
    entry.wc.qp_num = qp->object.handle;
    if (status || qp->signal_all || request->flags & IBV_SEND_SIGNALED)
        complete(qp->send_cq, &entry, false);
}

void complete_receive(struct qp *qp, struct ibv_wc wc, bool solicited)
{
    struct completion entry = {.wc = wc.status ? failure(wc.wr_id, wc.status) : wc,
                               .owner = qp->owner};
    entry.wc.qp_num = qp->object.handle;
    complete(qp->recv_cq, &entry, solicited);
}

bool take_receive(struct qp *qp, struct receive *receive)
{
    struct srq *srq = qp->srq;
    struct receives *receives = srq ? &srq->receives : &qp->receives;
    pthread_mutex_lock(&receives->lock);
    uint64_t waiting = srq && srq->broken ? 0 : receives->shared->posted - receives->taken;
    if (waiting) {
        const struct work_request *request = work_at(receives->shared, receives->taken++);
        receive->id = request->id;
        receive->length = request->length;
        receive->piece_count = request->piece_count;
        memcpy(receive->pieces, request->pieces, request->piece_count * sizeof(struct ibv_sge));
    }
    if (waiting && srq && waiting <= srq->attr.srq_limit) {
        srq->attr.srq_limit = 0;
        raise_event(srq->object.context, IBV_EVENT_SRQ_LIMIT_REACHED, srq->object.handle);
    }
    pthread_mutex_unlock(&receives->lock);
    return waiting;
}

void qp_fail(struct qp *qp)
{
    qp->sends->state = IBV_QPS_ERR;
    engine_rescan(nic_of(qp)->engine);
}

static void fail_users(const struct object *queue)
{
    LIST_EACH (struct qp, qp, &queue->context->objects[KIND_QP], object.in_context) {
        bool uses = (void *)qp->send_cq == queue || (void *)qp->recv_cq == queue ||
                    (void *)qp->srq == queue;
        if (!uses || qp->sends->state == IBV_QPS_RESET || qp->sends->state == IBV_QPS_ERR)
            continue;
        raise_event(queue->context, IBV_EVENT_QP_FATAL, qp->object.handle);
        qp_fail(qp);
    }
}

void cq_break(struct cq *cq)
{
    if (atomic_exchange(&cq->broken, true))
        return;
    raise_event(cq->object.context, IBV_EVENT_CQ_ERR, cq->object.handle);
    fail_users(&cq->object);
}

void srq_break(struct srq *srq)
{
    srq->broken = true;
    raise_event(srq->object.context, IBV_EVENT_SRQ_ERR, srq->object.handle);
    fail_users(&srq->object);
}

static void prefetch(struct qp *qp)
{
    struct receive receive;
    if (qp->flushing)
        return;
    qp->flushing = true;
    while (qp->srq && qp->responder.has_received && qp->prefetched < nic_of(qp)->set.srq_prefetch &&
           take_receive(qp, &receive))
        qp->prefetched_ids[qp->prefetched++] = receive.id;
}

static void flush_receive(struct qp *qp, uint64_t id)
{
    complete_receive(qp, (struct ibv_wc){.wr_id = id, .status = IBV_WC_WR_FLUSH_ERR}, false);
}

static void flush_receives(struct qp *qp)
{
    struct responder *responder = &qp->responder;
    if (responder->has_receive)
        flush_receive(qp, responder->receive.id);
    responder->has_receive = false;
    for (unsigned i = 0; i < qp->prefetched; i++)
        flush_receive(qp, qp->prefetched_ids[i]);
    qp->prefetched = 0;
    while (!qp->srq && take_receive(qp, &responder->receive))
        flush_receive(qp, responder->receive.id);
    if (qp->srq && !qp->flushed && !qp->object.context->dead)
        raise_event(qp->object.context, IBV_EVENT_QP_LAST_WQE_REACHED, qp->object.handle);
    qp->flushed = true;
}

uint64_t qp_flush(struct qp *qp, uint64_t now)
{
    pthread_mutex_lock(&qp->responder.lock);
    if (!qp->flushing)
        qp->flush_at = time_after(now, nic_of(qp)->set.flush_delay);
    prefetch(qp);
    while (qp->requester.acknowledged < qp->sends->posted)
        complete_send(qp, IBV_WC_WR_FLUSH_ERR);
    if (now >= qp->flush_at)
        flush_receives(qp);
    pthread_mutex_unlock(&qp->responder.lock);
    return now >= qp->flush_at ? 0 : qp->flush_at;
}

void qp_abandon(struct qp *qp)
{
    uint64_t posted = qp->sends->posted;
    prefetch(qp);
    if (qp->srq)
        count(nic_of(qp), LOST_RECEIVES, qp->prefetched + qp->responder.has_receive);
    else
        qp->receives.taken = qp->receives.shared->posted;
    qp->requester = (struct requester){.acknowledged = posted, .sent = posted, .delayed = posted};
    qp->responder.has_receive = qp->responder.has_received = qp->flushing = qp->flushed = false;
    qp->prefetched = 0;
    list_remove(&qp->in_engine);
}
