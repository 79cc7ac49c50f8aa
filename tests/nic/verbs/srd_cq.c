/* EFA's completion queues, which are read one field at a time. */
#include "tests/nic/verbs/library.h"

/* ibv_start_poll has taken the lock. */
static int next_poll(struct ibv_cq_ex *extended)
{
    struct cq *cq = (struct cq *)extended;
    struct completion_queue *shared = cq->shared;
    uint64_t at = shared->consumed;
    if (at == shared->produced)
        return ENOENT;
    cq->current = shared->entries[at % shared->size];
    atomic_store_explicit(&shared->consumed, at + 1, memory_order_release);
    if (!cq->current.owner)
        return EINVAL;
    cq_free_slots(&cq->current);
    extended->status = cq->current.wc.status;
    extended->wr_id = cq->current.wc.wr_id;
    return 0;
}

static void end_poll(struct ibv_cq_ex *extended)
{
    pthread_mutex_unlock(&((struct cq *)extended)->lock);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr)
{
    (void)attr;
    pthread_mutex_lock(&((struct cq *)extended)->lock);
    int error = next_poll(extended);
    if (error)
        end_poll(extended);
    return error;
}

#define READER(type, name, field)                         \
    static type name(struct ibv_cq_ex *extended)          \
    {                                                     \
        return ((struct cq *)extended)->current.wc.field; \
    }

READER(enum ibv_wc_opcode, read_opcode, opcode)
READER(uint32_t, read_vendor_err, vendor_err)
READER(uint32_t, read_byte_len, byte_len)
READER(__be32, read_imm_data, imm_data)
READER(uint32_t, read_qp_num, qp_num)
READER(uint32_t, read_src_qp, src_qp)
READER(uint32_t, read_slid, slid)

static unsigned read_wc_flags(struct ibv_cq_ex *extended)
{
    return ((struct cq *)extended)->current.wc.wc_flags & ~EFA_WC_UNSOLICITED;
}

static int read_sender(struct emulated_efa_cq *efa, union ibv_gid *gid)
{
    const struct completion *current = &CONTAINER_OF(efa, struct cq, efa)->current;
    if (current->wc.slid != EFA_NO_HANDLE)
        return -ENOENT;
    *gid = current->sender;
    return 0;
}

static bool is_unsolicited(struct emulated_efa_cq *efa)
{
    return CONTAINER_OF(efa, struct cq, efa)->current.wc.wc_flags & EFA_WC_UNSOLICITED;
}

struct ibv_cq_ex *emulated_efa_create_cq(struct ibv_context *context,
                                         const struct ibv_cq_init_attr_ex *wanted)
{
    if (!capabilities_of(context))
        return fail_with(EOPNOTSUPP);
    struct cq *cq = (struct cq *)ibv_create_cq(context, (int)wanted->cqe, wanted->cq_context,
                                               wanted->channel, (int)wanted->comp_vector);
    if (!cq)
        return NULL;
    struct ibv_cq_ex *extended = &cq->extended;
    extended->start_poll = start_poll;
    extended->next_poll = next_poll;
    extended->end_poll = end_poll;
    extended->read_opcode = read_opcode;
    extended->read_vendor_err = read_vendor_err;
    extended->read_byte_len = read_byte_len;
    extended->read_imm_data = read_imm_data;
    extended->read_qp_num = read_qp_num;
    extended->read_src_qp = read_src_qp;
    extended->read_wc_flags = read_wc_flags;
    extended->read_slid = read_slid;
    cq->efa = (struct emulated_efa_cq){0, read_sender, is_unsolicited};
    return extended;
}

struct emulated_efa_cq *emulated_efa_cq_of(struct ibv_cq_ex *cq)
{
    return &((struct cq *)cq)->efa;
}
