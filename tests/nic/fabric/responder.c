#include "tests/nic/fabric/responder.h"

#include <sys/param.h>

#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/dma.h"

static enum answer reject(struct qp *qp, enum answer answer)
{
    raise_event(qp->object.context,
                answer == ANSWER_NO_ACCESS ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR,
                qp->object.handle);
    qp_fail(qp);
    return answer;
}

static bool has_receive(struct qp *qp)
{
    struct responder *responder = &qp->responder;
    responder->has_receive = responder->has_receive || take_receive(qp, &responder->receive);
    responder->has_received |= responder->has_receive;
    return responder->has_receive;
}

static void finish_receive(struct qp *qp, const struct burst *burst, enum ibv_wc_status status)
{
    const struct work_request *request = burst->request;
    bool immediate = request->opcode != IBV_WR_SEND;
    qp->responder.has_receive = false;
    complete_receive(qp,
                     (struct ibv_wc){.wr_id = qp->responder.receive.id,
                                     .status = status,
                                     .opcode = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM
                                                   ? IBV_WC_RECV_RDMA_WITH_IMM
                                                   : IBV_WC_RECV,
                                     .byte_len = request->length,
                                     .imm_data = immediate ? request->immediate : 0,
                                     .wc_flags = immediate ? IBV_WC_WITH_IMM : 0},
                     request->flags & IBV_SEND_SOLICITED);
}

static bool is_last(const struct burst *burst)
{
    return burst->done + burst->size == burst->request->length;
}

static enum answer take_send(struct qp *qp, const struct burst *burst)
{
    const struct receive *receive = &qp->responder.receive;
    if (!has_receive(qp))
        return ANSWER_NOT_READY;
    struct span span = {qp, qp->srq ? qp->srq->pd : qp->pd, false, receive->pieces,
                        receive->piece_count};
    bool fits = burst->request->length <= receive->length;
    enum dma result = !fits || (burst->size && !dma_allows(&span, IBV_ACCESS_LOCAL_WRITE))
                          ? DMA_REFUSED
                          : dma_write(&span, burst->offset, burst->bytes, burst->size);
    if (result == DMA_ORPHANED)
        return ANSWER_NONE;
    if (result == DMA_REFUSED) {
        qp_fail(qp);
        finish_receive(qp, burst, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR);
        return fits ? ANSWER_FAILED : ANSWER_INVALID;
    }
    if (is_last(burst))
        finish_receive(qp, burst, IBV_WC_SUCCESS);
    return ANSWER_TAKEN;
}

static enum answer take_rdma(struct qp *qp, const struct burst *burst)
{
    const struct work_request *request = burst->request;
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    bool receives = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && is_last(burst);
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    struct ibv_sge piece = {request->remote_address, request->length, request->rkey};
    /* An empty one's key is not looked at. */
    struct span span = {qp, qp->pd, true, &piece, request->length != 0};
    if (!(qp->attr.qp_access_flags & access) || (reads && !qp->attr.max_dest_rd_atomic))
        return reject(qp, ANSWER_INVALID);
    if (!dma_allows(&span, access))
        return reject(qp, ANSWER_NO_ACCESS);
    if (receives && !has_receive(qp))
        return ANSWER_NOT_READY;
    enum dma result = !burst->bytes ? DMA_DONE
                      : reads       ? dma_read(&span, burst->offset, burst->bytes, burst->size)
                                    : dma_write(&span, burst->offset, burst->bytes, burst->size);
    if (result != DMA_DONE)
        return result == DMA_ORPHANED ? ANSWER_NONE : reject(qp, ANSWER_NO_ACCESS);
    if (receives)
        finish_receive(qp, burst, IBV_WC_SUCCESS);
    return ANSWER_TAKEN;
}

static enum answer take(struct qp *qp, const struct burst *burst)
{
    const struct qp *from = burst->from;
    const struct work_request *request = burst->request;
    uint32_t lead = (from->requester.psn - qp->responder.psn) & SEQUENCE_MASK;
    uint64_t packet = MIN(request->length, mtu_bytes(from->attr.path_mtu));
    if (qp->sends->state == IBV_QPS_ERR || packet > MIN(from->port->mtu, qp->port->mtu))
        return ANSWER_NONE;
    if (lead)
        return lead > SEQUENCE_MASK / 2 ? ANSWER_DUPLICATE : ANSWER_NONE;
    if (from->attr.path_mtu != qp->attr.path_mtu &&
        request->length > mtu_bytes(MIN(from->attr.path_mtu, qp->attr.path_mtu)))
        return reject(qp, ANSWER_INVALID);
    bool is_send = request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
    enum answer answer = is_send ? take_send(qp, burst) : take_rdma(qp, burst);
    if (answer == ANSWER_TAKEN && is_last(burst))
        qp->responder.psn = psn_after(qp->responder.psn, from, request->length);
    return answer;
}

enum answer respond(struct qp *qp, const struct burst *burst)
{
    pthread_mutex_lock(&qp->responder.lock);
    enum answer answer = take(qp, burst);
    pthread_mutex_unlock(&qp->responder.lock);
    return answer;
}
