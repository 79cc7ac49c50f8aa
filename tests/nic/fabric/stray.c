#include "tests/nic/fabric/stray.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/dma.h"
#include "tests/nic/fabric/responder.h"

struct stray {
    struct list in_nic;
    uint64_t due;
    uint32_t qp, psn;
    struct ibv_sge to;
    uint8_t bytes[];
};

void stray_send(struct qp *qp, uint64_t now)
{
    struct requester *requester = &qp->requester;
    if (!nic_of(qp)->set.stray || requester->sent == qp->sends->posted || requester->offset ||
        requester->strayed > requester->sent)
        return;
    requester->strayed = requester->sent + 1;
    const struct work_request *request = work_at(qp->sends, requester->sent);
    struct span own = {qp, qp->pd, false, request->pieces, request->piece_count};
    uint32_t size = mtu_bytes(qp->attr.path_mtu);
    /* A write's only packet would also complete it. */
    if (request->opcode > IBV_WR_RDMA_WRITE_WITH_IMM || request->length <= size ||
        request->flags & IBV_SEND_INLINE || !dma_allows(&own, 0))
        return;
    struct stray *stray = alloc_zeroed(1, sizeof *stray + size);
    *stray = (struct stray){.due = time_after(now, nic_of(qp)->set.stray),
                            .qp = requester->peer->object.handle,
                            .psn = requester->psn,
                            .to = {request->remote_address, size, request->rkey}};
    if (dma_read(&own, 0, stray->bytes, size) != DMA_DONE) {
        free(stray);
        return;
    }
    struct nic *target = nic_of(requester->peer);
    pthread_mutex_lock(&target->held_lock);
    list_append(&target->strays, &stray->in_nic);
    target->has_strays = true;
    pthread_mutex_unlock(&target->held_lock);
}

/* If the write got through by the usual way, the sequence number has moved on. */
static void deliver(struct nic *nic, const struct stray *stray)
{
    struct qp *qp = nic_find(nic, KIND_QP, stray->qp);
    if (!qp)
        return;
    struct span span = {qp, qp->pd, true, &stray->to, 1};
    pthread_mutex_lock(&qp->responder.lock);
    if (qp->sends->state != IBV_QPS_ERR && qp->responder.psn == stray->psn &&
        dma_allows(&span, IBV_ACCESS_REMOTE_WRITE))
        dma_write(&span, 0, stray->bytes, stray->to.length);
    pthread_mutex_unlock(&qp->responder.lock);
}

uint64_t strays_arrive(struct nic *nic, uint64_t now)
{
    while (nic->has_strays) {
        pthread_mutex_lock(&nic->held_lock);
        struct stray *stray = LIST_FIRST(&nic->strays, struct stray, in_nic);
        if (stray->due <= now)
            list_remove(&stray->in_nic);
        nic->has_strays = !list_is_empty(&nic->strays);
        pthread_mutex_unlock(&nic->held_lock);
        if (stray->due > now)
            return stray->due;
        deliver(nic, stray);
        free(stray);
    }
    return NEVER;
}
