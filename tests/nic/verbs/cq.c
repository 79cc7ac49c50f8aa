/* Completion queues. */
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/nic/verbs/library.h"

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    struct message message = {.command = CREATE_CQ, .cq_size = cqe};
    struct fds given = {0}, taken = {0};
    if (vector < 0 || vector >= context->num_comp_vectors ||
        (channel && channel->context != context))
        return fail_with(violation(context, EINVAL, "create_cq: a wrong vector or channel"));
    if (channel)
        given.fds[given.count++] = ((struct channel *)channel)->write_end;
    if (command_with(context, &message, &given, &taken))
        return NULL;
    struct cq *cq = calloc(1, sizeof *cq);
    if (cq)
        cq->shared = map_shared(&taken, 0);
    fds_close(&taken);
    if (!cq || !cq->shared) {
        command_on(context, DESTROY_CQ, message.handle);
        free(cq);
        return fail_with(ENOMEM);
    }
    cq->verbs = (struct ibv_cq){.context = context,
                                .channel = channel,
                                .cq_context = cq_context,
                                .handle = message.handle,
                                .cqe = cqe};
    subject_add(context, &context_of(context)->cqs, &cq->subject, message.handle, cq);
    if (channel)
        __atomic_add_fetch(&channel->refcnt, 1, __ATOMIC_SEQ_CST);
    return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs_cq)
{
    struct cq *cq = (struct cq *)verbs_cq;
    int error = command_on(verbs_cq->context, DESTROY_CQ, verbs_cq->handle);
    if (error)
        return error;
    subject_remove(verbs_cq->context, &cq->subject);
    if (verbs_cq->channel)
        __atomic_sub_fetch(&verbs_cq->channel->refcnt, 1, __ATOMIC_SEQ_CST);
    munmap(cq->shared, completion_queue_bytes(cq->shared->size));
    free(cq);
    return 0;
}

void cq_free_slots(const struct completion *entry)
{
    struct qp *qp = (struct qp *)entry->owner;
    if (entry->retires)
        qp->sends.retired = entry->retires;
    else if (entry->wc.wc_flags & EFA_WC_UNSOLICITED)
        return;
    else if (qp->verbs.srq)
        ((struct srq *)qp->verbs.srq)->receives.retired++;
    else
        qp->receives.retired++;
}

int cq_poll(struct ibv_cq *verbs, int capacity, struct ibv_wc *out)
{
    struct cq *cq = (struct cq *)verbs;
    struct completion_queue *shared = cq->shared;
    int count = 0;
    if (shared->consumed == shared->produced)
        return 0;
    pthread_mutex_lock(&cq->lock);
    uint64_t at = shared->consumed;
    for (uint64_t end = shared->produced; at < end && count < capacity; at++) {
        const struct completion *entry = &shared->entries[at % shared->size];
        if (!entry->owner)
            continue;
        cq_free_slots(entry);
        out[count++] = entry->wc;
    }
    atomic_store_explicit(&shared->consumed, at, memory_order_release);
    pthread_mutex_unlock(&cq->lock);
    return count;
}

int cq_arm(struct ibv_cq *verbs, int solicited_only)
{
    ((struct cq *)verbs)->shared->armed |= solicited_only ? ARMED_FOR_SOLICITED : ARMED_FOR_ALL;
    return 0;
}

/* As mlx5 does, the others' completions close up towards the newest, so the room is free at once.
 * The shared receives among the discarded are never reported. EFA leaves them for the next poll to
 * stumble on. */
void cq_discard(struct ibv_cq *verbs, struct qp *qp)
{
    struct cq *cq = (struct cq *)verbs;
    struct completion_queue *shared = cq->shared;
    struct message lost = {.command = NOTE_LOST_RECEIVES};
    pthread_mutex_lock(&cq->lock);
    uint64_t kept = shared->produced;
    for (uint64_t at = kept; at > shared->consumed; at--) {
        struct completion entry = shared->entries[(at - 1) % shared->size];
        if (entry.owner != (uintptr_t)qp || qp->verbs.qp_type == IBV_QPT_DRIVER) {
            entry.owner = entry.owner == (uintptr_t)qp ? 0 : entry.owner;
            shared->entries[--kept % shared->size] = entry;
        } else if (!entry.retires) {
            cq_free_slots(&entry);
            lost.count += qp->verbs.srq != NULL;
        }
    }
    shared->consumed = kept;
    pthread_mutex_unlock(&cq->lock);
    if (lost.count)
        command(verbs->context, &lost);
}
