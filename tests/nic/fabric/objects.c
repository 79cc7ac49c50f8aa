/* Making and destroying objects. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/dma.h"
#include "tests/nic/fabric/dmabuf.h"
#include "tests/nic/fabric/engine.h"
#include "tests/nic/fabric/firmware.h"
#include "tests/nic/fabric/srd.h"

void *object_find(const struct context *context, enum kind kind, uint32_t handle)
{
    struct object *object = nic_find(context->nic, kind, handle);
    return object && object->context == context ? object : NULL;
}

static void *object_new(struct call *call, enum kind kind, size_t size)
{
    struct nic *nic = call->context->nic;
    struct object *object = alloc_zeroed(1, size);
    do
        nic->last_handle = nic->last_handle % SEQUENCE_MASK + 1;
    while (map_get(&nic->objects, nic->last_handle));
    *object = (struct object){.kind = kind, .context = call->context, .handle = nic->last_handle};
    map_put(&nic->objects, object->handle, object);
    list_append(&call->context->objects[kind], &object->in_context);
    nic->alive[kind]++;
    call->message->handle = object->handle;
    return object;
}

static void *use(void *object)
{
    if (object)
        ((struct object *)object)->users++;
    return object;
}

static void leave(void *object)
{
    if (object)
        ((struct object *)object)->users--;
}

int alloc_pd(struct call *call)
{
    const struct nic *nic = call->context->nic;
    if (nic->alive[KIND_PD] >= nic->set.max_pd)
        return ENOMEM;
    object_new(call, KIND_PD, sizeof(struct pd) + nic_total() * sizeof(unsigned));
    return 0;
}

/* The device knows only the addresses of its own availability zone, which a subnet stands for. */
int create_ah(struct call *call)
{
    const struct nic *own = call->context->nic;
    __typeof__(call->message->ah) *wanted = &call->message->ah;
    struct pd *pd = object_find(call->context, KIND_PD, wanted->pd);
    if (!own->efa_part)
        return EOPNOTSUPP;
    EACH_NIC (nic) {
        if (!pd || nic->ports->subnet != own->ports->subnet ||
            memcmp(nic->ports->gids->gid.raw, wanted->gid.raw, sizeof wanted->gid) != 0)
            continue;
        struct ah *ah = object_new(call, KIND_AH, sizeof *ah);
        ah->pd = use(pd);
        wanted->number = ah->nic = nic_number(nic);
        pd->handles[ah->nic]++;
        return 0;
    }
    return EINVAL;
}

static int use_gpu_memory(struct call *call, struct dmabuf **found)
{
    const struct nic *nic = call->context->nic;
    __typeof__(call->message->mr) *wanted = &call->message->mr;
    struct dmabuf *dmabuf = call->given->count ? dmabuf_find(call->given->fds[0]) : NULL;
    bool peermem = wanted->kind == EMU_PEERMEM;
    if (peermem)
        wanted->start = 0;
    if (!dmabuf || wanted->length > dmabuf->size || wanted->start > dmabuf->size - wanted->length)
        return EINVAL;
    if (peermem && nic->set.peermem != PEERMEM_ON &&
        !(nic->set.peermem == PEERMEM_LEGACY && dmabuf->range.legacy))
        return EFAULT;
    if (dmabuf->ordinal < 0 || nic->set.refused_gpus >> dmabuf->ordinal % 64 & 1)
        return peermem ? EFAULT : EOPNOTSUPP;
    *found = dmabuf;
    return dmabuf_use(dmabuf) ? 0 : EFAULT;
}

static int check_region(const struct call *call)
{
    const struct context *context = call->context;
    const __typeof__(call->message->mr) *wanted = &call->message->mr;
    if (call->message->command == REG_DMABUF_MR) {
        if (!context->nic->set.dmabuf)
            return EOPNOTSUPP;
        if (!call->given->count)
            return EBADF;
        if (wanted->kind == EMU_DATA_DIRECT && !*context->nic->data_direct_path)
            return EOPNOTSUPP;
    }
    if (wanted->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
        !(wanted->access & IBV_ACCESS_LOCAL_WRITE))
        return violation(context, EINVAL, "reg_mr: remote write access needs local write access");
    if ((wanted->start ^ wanted->iova) % getpagesize())
        return violation(context, EINVAL, "reg_mr: iova %#lx and %#lx differ within a page",
                         wanted->iova, wanted->start);
    if (wanted->access & IBV_ACCESS_ON_DEMAND ||
        (context->nic->efa_part && wanted->access & IBV_ACCESS_REMOTE_WRITE &&
         !(efa_capabilities(context->nic->efa_part) & EFA_WRITES)))
        return EOPNOTSUPP;
    if (!wanted->length)
        return EINVAL;
    if (context->nic->alive[KIND_MR] >= context->nic->set.max_mr)
        return ENOMEM;
    return wanted->unreachable ? EFAULT : 0;
}

int reg_mr(struct call *call)
{
    __typeof__(call->message->mr) *wanted = &call->message->mr;
    struct object *pd = object_find(call->context, KIND_PD, wanted->pd);
    struct dmabuf *dmabuf = NULL;
    int error = pd ? check_region(call) : EINVAL;
    if (error || (wanted->kind != EMU_HOST && (error = use_gpu_memory(call, &dmabuf))))
        return error;
    engines_pause();
    struct mr *mr = object_new(call, KIND_MR, sizeof *mr);
    mr->pd = use(pd);
    mr->kind = wanted->kind;
    mr->access = wanted->access;
    mr->start = wanted->start;
    mr->length = wanted->length;
    mr->iova = wanted->iova;
    mr->dmabuf = dmabuf;
    engines_resume();
    wanted->lkey = mr_key(mr, false);
    wanted->rkey = mr_key(mr, true);
    return 0;
}

int create_cq(struct call *call)
{
    int size = call->message->cq_size;
    if (size < 1 || (unsigned)size > call->context->nic->set.max_cqe)
        return EINVAL;
    struct cq *cq = object_new(call, KIND_CQ, sizeof *cq);
    cq->shared = share_memory(completion_queue_bytes(size), call->answer);
    cq->shared->size = size;
    cq->channel = call->given->count ? call->given->fds[--call->given->count] : -1;
    return 0;
}

static struct work_queue *new_queue(struct call *call, uint32_t size, uint32_t pieces,
                                    uint32_t inline_bytes)
{
    uint32_t stride = roundup(
        sizeof(struct work_request) + MAX(pieces * sizeof(struct ibv_sge), inline_bytes), 64);
    struct work_queue *queue = share_memory(work_queue_bytes(size, stride), call->answer);
    queue->size = size;
    queue->stride = stride;
    return queue;
}

static void free_queue(struct work_queue *queue)
{
    if (queue)
        munmap(queue, work_queue_bytes(queue->size, queue->stride));
}

int create_srq(struct call *call)
{
    struct ibv_srq_attr *attr = &call->message->srq.attr;
    struct object *pd = object_find(call->context, KIND_PD, call->message->srq.pd);
    if (!call->context->nic->set.max_srq_wr)
        return EOPNOTSUPP;
    if (!pd || !attr->max_wr || attr->max_wr > call->context->nic->set.max_srq_wr ||
        attr->max_sge > PIECES_MAX)
        return EINVAL;
    struct srq *srq = object_new(call, KIND_SRQ, sizeof *srq);
    attr->max_sge = MAX(attr->max_sge, 1);
    srq->pd = use(pd);
    srq->attr = (struct ibv_srq_attr){attr->max_wr, attr->max_sge, 0};
    srq->receives.shared = new_queue(call, attr->max_wr, attr->max_sge, 0);
    return 0;
}

static bool fits_efa(const struct ibv_qp_cap *cap)
{
    return cap->max_send_wr <= EFA_SENDS_MAX && cap->max_send_sge <= EFA_SEND_PIECES &&
           cap->max_recv_sge <= EFA_RECEIVE_PIECES &&
           cap->max_recv_wr * cap->max_recv_sge <= EFA_RECEIVES_MAX;
}

/* EFA gives out the lowest free number, so only the Q_Key tells a queue pair from the last. */
static uint32_t number_srd(struct nic *nic, struct qp *qp)
{
    uint32_t number = 0;
    while (map_get(&nic->srd_qps, number + 1))
        number++;
    map_put(&nic->srd_qps, number + 1, qp);
    return number;
}

/* It grants what was asked for and no more, where hardware would round up. */
int create_qp(struct call *call)
{
    const struct context *context = call->context;
    const struct nic_settings *set = &context->nic->set;
    __typeof__(call->message->qp) *wanted = &call->message->qp;
    struct ibv_qp_cap *cap = &wanted->attr.cap;
    struct object *pd = object_find(context, KIND_PD, wanted->pd);
    struct cq *send_cq = object_find(context, KIND_CQ, wanted->send_cq);
    struct cq *recv_cq = object_find(context, KIND_CQ, wanted->recv_cq);
    struct srq *srq = object_find(context, KIND_SRQ, wanted->srq);
    if (wanted->srd != (context->nic->efa_part != 0) ||
        (wanted->unsolicited &&
         !(efa_capabilities(context->nic->efa_part) & EFA_UNSOLICITED_WRITES)))
        return EOPNOTSUPP;
    if (wanted->srd && !fits_efa(cap))
        return EINVAL;
    if (srq)
        cap->max_recv_wr = cap->max_recv_sge = 0;
    if (!pd || !send_cq || !recv_cq || send_cq->broken || recv_cq->broken ||
        (wanted->srq && (!srq || srq->broken)) ||
        MAX(cap->max_send_wr, cap->max_recv_wr) > set->max_qp_wr ||
        MAX(cap->max_send_sge, cap->max_recv_sge) > PIECES_MAX ||
        cap->max_inline_data > set->max_inline)
        return EINVAL;
    if (context->nic->alive[KIND_QP] >= set->max_qp)
        return ENOMEM;

    struct qp *qp = object_new(call, KIND_QP, sizeof *qp);
    qp->pd = use(pd);
    qp->send_cq = use(send_cq);
    qp->recv_cq = use(recv_cq);
    qp->srq = use(srq);
    qp->owner = wanted->owner;
    qp->signal_all = wanted->signal_all;
    qp->srd = wanted->srd;
    qp->unsolicited = wanted->unsolicited;
    wanted->number = qp->number = qp->srd ? number_srd(context->nic, qp) : qp->object.handle;
    qp->attr.cap = *cap;
    qp->sends = new_queue(call, cap->max_send_wr, cap->max_send_sge, cap->max_inline_data);
    if (!srq)
        qp->receives.shared = new_queue(call, cap->max_recv_wr, cap->max_recv_sge, 0);
    return 0;
}

static void count_queues(const struct object *object, uint64_t counters[COUNTERS])
{
    const struct qp *qp = (const struct qp *)object;
    if (object->kind == KIND_SRQ)
        counters[RECEIVES_POSTED] += ((const struct srq *)object)->receives.shared->posted;
    if (object->kind != KIND_QP)
        return;
    counters[SEND_REQUESTS] += qp->sends->posted;
    counters[DOORBELLS] += qp->sends->doorbells;
    counters[RECEIVES_POSTED] += qp->srq ? 0 : qp->receives.shared->posted;
}

void objects_count(const struct nic *nic, uint64_t counters[COUNTERS])
{
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        for (enum kind kind = 0; kind < KINDS; kind++)
            LIST_EACH (struct object, object, &context->objects[kind], in_context)
                count_queues(object, counters);
}

static void clear_qp(struct qp *qp)
{
    qp_abandon(qp);
    if (qp->srd) {
        srd_abandon(qp);
        map_remove(&nic_of(qp)->srd_qps, qp->number + 1);
    }
    leave(qp->pd);
    leave(qp->send_cq);
    leave(qp->recv_cq);
    leave(qp->srq);
    free_queue(qp->sends);
    free_queue(qp->receives.shared);
}

static void clear_mr(struct mr *mr)
{
    leave(mr->pd);
    if (mr->dmabuf) {
        dma_land(mr->object.context->nic, NEVER);
        dmabuf_leave(mr->dmabuf);
    }
}

static void clear_ah(struct ah *ah)
{
    ah->pd->handles[ah->nic]--;
    leave(ah->pd);
}

static void clear_srq(struct srq *srq)
{
    leave(srq->pd);
    free_queue(srq->receives.shared);
}

static void clear_cq(struct cq *cq)
{
    munmap(cq->shared, completion_queue_bytes(cq->shared->size));
    if (cq->channel >= 0)
        close(cq->channel);
}

void object_destroy(struct object *object)
{
    struct nic *nic = object->context->nic;
    uint64_t counted[COUNTERS] = {0};
    count_queues(object, counted);
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        count(nic, counter, counted[counter]);
    if (object->kind == KIND_QP)
        clear_qp((struct qp *)object);
    else if (object->kind == KIND_MR)
        clear_mr((struct mr *)object);
    else if (object->kind == KIND_SRQ)
        clear_srq((struct srq *)object);
    else if (object->kind == KIND_CQ)
        clear_cq((struct cq *)object);
    else if (object->kind == KIND_AH)
        clear_ah((struct ah *)object);
    map_remove(&nic->objects, object->handle);
    list_remove(&object->in_context);
    nic->alive[object->kind]--;
    free(object);
}
