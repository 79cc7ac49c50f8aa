#include "tests/nic/fabric/srd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/dma.h"
#include "tests/nic/fabric/requester.h"
#include "tests/nic/fabric/route.h"

#define RNR_WAIT (100 * MICROSECOND)
#define RESEND_WAIT (5 * MILLISECOND)

enum {
    ENDLESS_RNR_RETRIES = 7,
    /* In the place of a status. */
    UNFINISHED = -1,
};

/* A request that the NIC has fetched. */
struct flight {
    struct list in_qp;
    uint64_t done, not_before, silent_since;
    unsigned rnr_retries;
    /* Its payload is to be placed once more; it has been taken, and only the answer is due. */
    bool repeats, delivered;
    struct work_request *request;
};

static const enum ibv_wc_status verbs_statuses[] = {
    [EFA_INVALID_HANDLE] = IBV_WC_LOC_QP_OP_ERR,
    [EFA_INVALID_LKEY] = IBV_WC_LOC_PROT_ERR,
    [EFA_TOO_LONG] = IBV_WC_LOC_LEN_ERR,
    [EFA_BAD_ADDRESS] = IBV_WC_REM_ACCESS_ERR,
    [EFA_BAD_QUEUE_PAIR] = IBV_WC_REM_INV_RD_REQ_ERR,
    [EFA_NO_RECEIVE] = IBV_WC_RNR_RETRY_EXC_ERR,
    [EFA_RECEIVE_TOO_SHORT] = IBV_WC_REM_INV_REQ_ERR,
    [EFA_BAD_STATUS] = IBV_WC_BAD_RESP_ERR,
    [EFA_UNRESPONSIVE] = IBV_WC_RESP_TIMEOUT_ERR,
    [EFA_UNKNOWN_PEER] = IBV_WC_REM_OP_ERR,
    [EFA_UNREACHABLE] = IBV_WC_RESP_TIMEOUT_ERR,
    [EFA_FEATURE_MISMATCH] = IBV_WC_REM_INV_REQ_ERR,
};

static bool knows(const struct qp *qp, unsigned nic)
{
    return nic < nic_total() && ((const struct pd *)qp->pd)->handles[nic];
}

static void free_flight(struct flight *flight)
{
    list_remove(&flight->in_qp);
    free(flight->request);
    free(flight);
}

void srd_abandon(struct qp *qp)
{
    LIST_EACH (struct flight, flight, &qp->flights, in_qp)
        free_flight(flight);
}

static void fetch(struct qp *qp, uint64_t now)
{
    struct nic *nic = nic_of(qp);
    while (qp->requester.sent < qp->sends->posted) {
        struct flight *flight = NEW(struct flight);
        flight->request = alloc_copy(work_at(qp->sends, qp->requester.sent++), qp->sends->stride);
        flight->not_before = time_after(now, nic->set.latency);
        flight->repeats = nic->set.repeat && is_write(flight->request) && random() % 4 == 0;
        if (is_hollow(nic, flight->request)) {
            nic->wire_free_at =
                MAX(now, nic->wire_free_at) + flight->request->length / nic->set.hollow_rate;
            flight->not_before = nic->wire_free_at;
        }
        list_append(&qp->flights, &flight->in_qp);
    }
}

/* The driver reports a read as a send. */
static void finish(struct qp *qp, struct flight *flight, int status)
{
    const struct work_request *request = flight->request;
    struct completion entry = {.wc = {.wr_id = request->id,
                                      .status = verbs_statuses[status],
                                      .opcode = is_write(request) ? IBV_WC_RDMA_WRITE : IBV_WC_SEND,
                                      .vendor_err = status,
                                      .qp_num = qp->number},
                               .owner = qp->owner,
                               .retires = ++qp->requester.acknowledged};
    if (!status)
        count_request(nic_of(qp), request);
    complete(qp->send_cq, &entry, false);
    free_flight(flight);
}

static void announce(struct qp *to, const struct qp *from, const struct work_request *request,
                     uint64_t id, unsigned flags)
{
    unsigned sender = nic_number(nic_of(from));
    bool immediate = request->opcode != IBV_WR_SEND;
    struct completion entry = {
        .wc = {.wr_id = id,
               .opcode = is_write(request) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
               .byte_len = request->length,
               .imm_data = immediate ? request->immediate : 0,
               .qp_num = to->number,
               .src_qp = from->number,
               .wc_flags = flags | (immediate ? IBV_WC_WITH_IMM : 0),
               .slid = knows(to, sender) ? sender : EFA_NO_HANDLE},
        .owner = to->owner,
        .sender = from->port->gids->gid};
    complete(to->recv_cq, &entry, false);
}

static int await_receive(struct qp *qp, struct flight *flight, uint64_t now)
{
    count(nic_of(qp), RNR_WAITS, 1);
    flight->not_before = now + (RNR_WAIT << MIN(flight->rnr_retries, 6));
    bool gives_up =
        flight->rnr_retries++ == qp->attr.rnr_retry && qp->attr.rnr_retry != ENDLESS_RNR_RETRIES;
    return gives_up ? EFA_NO_RECEIVE : UNFINISHED;
}

/* The queue pairs of a process that has ended are about to go. */
static int judge(enum dma result, int refusal, struct flight *flight, uint64_t now)
{
    if (result == DMA_ORPHANED)
        flight->not_before = now + RNR_WAIT;
    return result == DMA_DONE ? EFA_OK : result == DMA_REFUSED ? refusal : UNFINISHED;
}

static int deliver_send(struct qp *qp, struct qp *to, struct flight *flight, uint64_t now,
                        uint8_t *buffer)
{
    const struct work_request *request = flight->request;
    struct span own = {qp, qp->pd, false, request->pieces, request->piece_count};
    struct receive receive;
    if (request->length > EFA_MESSAGE_MAX)
        return EFA_TOO_LONG;
    if (request->flags & IBV_SEND_INLINE)
        memcpy(buffer, request->pieces, request->length);
    else if (dma_read(&own, 0, buffer, request->length) != DMA_DONE)
        return EFA_INVALID_LKEY;
    if (!take_receive(to, &receive))
        return await_receive(qp, flight, now);
    struct span far = {to, to->pd, false, receive.pieces, receive.piece_count};
    if (request->length > receive.length)
        return violation(to->object.context, EFA_RECEIVE_TOO_SHORT, "a receive is too short");
    if (!dma_allows(&far, IBV_ACCESS_LOCAL_WRITE))
        return violation(to->object.context, EFA_BAD_STATUS, "a receive's memory is unregistered");
    int status = judge(dma_write(&far, 0, buffer, request->length), EFA_BAD_STATUS, flight, now);
    if (status == EFA_OK)
        announce(to, qp, request, receive.id, 0);
    return status;
}

/* One step of a read or a write. */
static int move_bytes(struct qp *qp, struct qp *to, struct flight *flight, uint64_t now,
                      uint8_t *buffer)
{
    const struct work_request *request = flight->request;
    struct ibv_sge piece = {request->remote_address, request->length, request->rkey};
    struct span own = {qp, qp->pd, false, request->pieces, request->piece_count};
    struct span far = {to, to->pd, true, &piece, request->length != 0};
    bool writes = is_write(request);
    if (!dma_allows(&far, writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ))
        return EFA_BAD_ADDRESS;
    uint64_t left = request->length - flight->done, size = MIN(left, STEP_BYTES), at = flight->done;
    if (is_hollow(nic_of(qp), request))
        return EFA_OK;
    if (writes && nic_of(to)->set.shuffle) {
        size -= size < left ? -(request->remote_address + left) % SHUFFLE_BLOCK : 0;
        at = left - size;
    }
    enum dma result = dma_read(writes ? &own : &far, at, buffer, size);
    if (result == DMA_DONE)
        result = dma_write(writes ? &far : &own, at, buffer, size);
    if (result != DMA_DONE)
        return judge(result, EFA_BAD_ADDRESS, flight, now);
    if ((flight->done += size) == request->length && flight->repeats) {
        flight->repeats = false;
        flight->done = 0;
        return UNFINISHED;
    }
    return flight->done == request->length ? EFA_OK : UNFINISHED;
}

static int deliver_rdma(struct qp *qp, struct qp *to, struct flight *flight, uint64_t now,
                        uint8_t *buffer)
{
    bool immediate = flight->request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    struct receive receive = {0};
    if (!knows(to, nic_number(nic_of(qp))))
        return EFA_UNKNOWN_PEER;
    if (immediate && qp->unsolicited != to->unsolicited)
        return EFA_FEATURE_MISMATCH;
    int status = move_bytes(qp, to, flight, now, buffer);
    if (status != EFA_OK || !immediate)
        return status;
    if (!to->unsolicited && !take_receive(to, &receive))
        return await_receive(qp, flight, now);
    announce(to, qp, flight->request, receive.id, to->unsolicited ? EFA_WC_UNSOLICITED : 0);
    return EFA_OK;
}

static bool passes(const struct port *from, const struct port *to, uint64_t now)
{
    return from->state == IBV_PORT_ACTIVE && to->state == IBV_PORT_ACTIVE && to->nic->set.present &&
           from->network == to->network && !route_loses(from, to, now) &&
           now >= route_held_until(from, to);
}

static int await_answer(struct nic *nic, struct flight *flight, uint64_t now)
{
    flight->silent_since = flight->silent_since ?: now;
    flight->not_before = now + RESEND_WAIT;
    if (now - flight->silent_since < nic->set.give_up)
        return UNFINISHED;
    count(nic, RETRIES_EXCEEDED, 1);
    return nic->has_answered[flight->request->handle_number] ? EFA_UNRESPONSIVE : EFA_UNREACHABLE;
}

static int deliver(struct qp *qp, struct nic *far, struct flight *flight, uint64_t now,
                   uint8_t *buffer)
{
    const struct work_request *request = flight->request;
    struct qp *to = map_get(&far->srd_qps, request->remote_qp + 1);
    if (!to || to->attr.qkey != request->remote_qkey || to->sends->state < IBV_QPS_RTR ||
        to->sends->state == IBV_QPS_ERR)
        return EFA_BAD_QUEUE_PAIR;
    bool is_send = request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
    return (is_send ? deliver_send : deliver_rdma)(qp, to, flight, now, buffer);
}

static int fly(struct qp *qp, struct flight *flight, uint64_t now, uint8_t *buffer)
{
    const struct work_request *request = flight->request;
    struct nic *nic = nic_of(qp);
    struct span own = {qp, qp->pd, false, request->pieces, request->piece_count};
    if (!knows(qp, request->handle_number))
        return EFA_INVALID_HANDLE;
    if (!dma_allows(&own, request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0))
        return EFA_INVALID_LKEY;
    struct nic *far = &fabric.nics[request->handle_number];
    int status = flight->delivered ? EFA_OK : UNFINISHED;
    if (!flight->delivered && !passes(qp->port, far->ports, now))
        return await_answer(nic, flight, now);
    if (!flight->delivered)
        status = deliver(qp, far, flight, now, buffer);
    flight->delivered = status == EFA_OK;
    if (!passes(far->ports, qp->port, now))
        return await_answer(nic, flight, now);
    flight->silent_since = 0;
    nic->has_answered[request->handle_number] = true;
    return status;
}

uint64_t srd_turn(struct qp *qp, uint64_t now, uint8_t *buffer)
{
    uint64_t next = NEVER, moved = 0;
    fetch(qp, now);
    if (qp->sends->state == IBV_QPS_ERR) {
        srd_abandon(qp);
        return 0;
    }
    LIST_EACH (struct flight, flight, &qp->flights, in_qp) {
        bool overtaken = nic_of(qp)->set.shuffle && random() % 4 == 0;
        if (now >= flight->not_before && moved < STEP_BYTES && !overtaken) {
            int status = fly(qp, flight, now, buffer);
            if (status != UNFINISHED || now >= flight->not_before)
                moved += flight->request->length;
            if (status != UNFINISHED) {
                finish(qp, flight, status);
                continue;
            }
        }
        next = MIN(next, MAX(now, flight->not_before));
    }
    return next == NEVER ? 0 : next;
}
