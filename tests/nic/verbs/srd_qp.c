/* EFA's address handles, and its queue pairs, whose requests are built one call at a time. */
#include <stdlib.h>
#include <string.h>

#include "tests/nic/verbs/library.h"

enum {
    /* These are newer than Debian 12's headers. */
    IN_ORDER_RETURN_CAPS = 1 << 0,
    IN_ORDER_ALIGNED_128_BYTES = 1 << 1,
};

uint32_t emulated_efa_capabilities(const struct ibv_context *context)
{
    return capabilities_of(context);
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
    (void)op;
    return flags & IN_ORDER_RETURN_CAPS && capabilities_of(qp->context) & EFA_BLOCKS_IN_ORDER
               ? IN_ORDER_ALIGNED_128_BYTES
               : 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct message message = {.command = CREATE_AH, .ah = {pd->handle, .gid = attr->grh.dgid}};
    struct ah *ah = malloc(sizeof *ah);
    if (!ah || command(pd->context, &message)) {
        free(ah);
        return NULL;
    }
    *ah = (struct ah){{pd->context, pd, message.handle}, message.ah.number};
    return &ah->verbs;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    int error = command_on(ah->context, DESTROY_AH, ah->handle);
    if (!error)
        free(ah);
    return error;
}

uint32_t emulated_efa_handle_number(const struct ibv_ah *ah)
{
    return ((const struct ah *)ah)->number;
}

/* The request that is being built, or NULL if the batch has failed. */
static struct work_request *latest(struct ibv_qp_ex *extended)
{
    struct qp *qp = (struct qp *)extended;
    return qp->batch_error ? NULL
                           : work_at(qp->sends.shared, qp->sends.shared->posted + qp->batched - 1);
}

static void refuse(struct ibv_qp_ex *extended, const char *what)
{
    ((struct qp *)extended)->batch_error = violation(extended->qp_base.context, EINVAL, "%s", what);
}

static void add(struct ibv_qp_ex *extended, struct work_request request)
{
    struct qp *qp = (struct qp *)extended;
    const struct work_queue *shared = qp->sends.shared;
    if (qp->batch_error)
        return;
    if (shared->state < IBV_QPS_RTS)
        refuse(extended, "ibv_wr_*: the queue pair is not ready to send");
    else if (!(qp->operations >> request.opcode & 1))
        refuse(extended, "ibv_wr_*: the queue pair was made without this operation");
    else if (!qp->signal_all && !(extended->wr_flags & IBV_SEND_SIGNALED))
        refuse(extended, "ibv_wr_*: EFA signals every request");
    else if (shared->posted + qp->batched - qp->sends.retired == shared->size)
        qp->batch_error = ENOMEM;
    if (qp->batch_error)
        return;
    qp->batched++;
    request.id = extended->wr_id;
    request.handle_number = EFA_NO_HANDLE;
    *latest(extended) = request;
}

static void wr_send(struct ibv_qp_ex *extended)
{
    add(extended, (struct work_request){.opcode = IBV_WR_SEND});
}

static void wr_send_imm(struct ibv_qp_ex *extended, __be32 immediate)
{
    add(extended, (struct work_request){.opcode = IBV_WR_SEND_WITH_IMM, .immediate = immediate});
}

static void wr_rdma_read(struct ibv_qp_ex *extended, uint32_t rkey, uint64_t address)
{
    add(extended,
        (struct work_request){.opcode = IBV_WR_RDMA_READ, .rkey = rkey, .remote_address = address});
}

static void wr_rdma_write(struct ibv_qp_ex *extended, uint32_t rkey, uint64_t address)
{
    add(extended, (struct work_request){
                      .opcode = IBV_WR_RDMA_WRITE, .rkey = rkey, .remote_address = address});
}

static void wr_rdma_write_imm(struct ibv_qp_ex *extended, uint32_t rkey, uint64_t address,
                              __be32 immediate)
{
    add(extended, (struct work_request){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                        .immediate = immediate,
                                        .rkey = rkey,
                                        .remote_address = address});
}

static bool is_send(const struct work_request *request)
{
    return request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
}

static void wr_set_sge_list(struct ibv_qp_ex *extended, size_t count, const struct ibv_sge *pieces)
{
    struct work_request *request = latest(extended);
    if (request && count > (is_send(request) ? ((struct qp *)extended)->sends.max_pieces : 1))
        refuse(extended, "ibv_wr_set_sge_list: too many pieces");
    else if (request)
        post_set_pieces(request, pieces, (int)count);
}

static void wr_set_sge(struct ibv_qp_ex *extended, uint32_t lkey, uint64_t address, uint32_t length)
{
    wr_set_sge_list(extended, 1, &(struct ibv_sge){address, length, lkey});
}

static void wr_set_inline_data_list(struct ibv_qp_ex *extended, size_t count,
                                    const struct ibv_data_buf *parts)
{
    struct work_request *request;
    for (size_t i = 0; i < count && (request = latest(extended)); i++) {
        if (!is_send(request) ||
            request->length + parts[i].length > ((struct qp *)extended)->max_inline) {
            refuse(extended, "ibv_wr_set_inline_data: it is too long, or not for a send");
            return;
        }
        memcpy((char *)request->pieces + request->length, parts[i].addr, parts[i].length);
        request->length += parts[i].length;
        request->flags = IBV_SEND_INLINE;
    }
}

static void wr_set_inline_data(struct ibv_qp_ex *extended, void *bytes, size_t length)
{
    wr_set_inline_data_list(extended, 1, &(struct ibv_data_buf){bytes, length});
}

static void wr_set_ud_addr(struct ibv_qp_ex *extended, struct ibv_ah *ah, uint32_t number,
                           uint32_t qkey)
{
    struct work_request *request = latest(extended);
    if (!request)
        return;
    request->handle_number = emulated_efa_handle_number(ah);
    request->remote_qp = number;
    request->remote_qkey = qkey;
}

static void wr_start(struct ibv_qp_ex *extended)
{
    struct qp *qp = (struct qp *)extended;
    pthread_mutex_lock(&qp->sends.lock);
    qp->batched = 0;
    qp->batch_error = 0;
}

static void wr_abort(struct ibv_qp_ex *extended)
{
    pthread_mutex_unlock(&((struct qp *)extended)->sends.lock);
}

static int wr_complete(struct ibv_qp_ex *extended)
{
    struct qp *qp = (struct qp *)extended;
    int error = qp->batch_error;
    if (!error)
        post_publish(qp, qp->sends.shared->posted + qp->batched);
    wr_abort(extended);
    return error;
}

struct ibv_qp *emulated_efa_create_qp(struct ibv_qp_init_attr_ex *wanted, bool unsolicited)
{
    uint64_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    uint64_t known = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                     (capabilities_of(wanted->pd->context) & EFA_WRITES ? writes : 0);
    uint64_t operations =
        wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? wanted->send_ops_flags : 0;
    if (wanted->qp_type != IBV_QPT_DRIVER || operations & ~known)
        return fail_with(EOPNOTSUPP);
    /* The shorter structure is the start of the longer. */
    struct qp *qp = qp_create(wanted->pd, (struct ibv_qp_init_attr *)wanted, unsolicited);
    if (!qp)
        return NULL;
    qp->operations = operations;
    struct ibv_qp_ex *extended = &qp->extended;
    extended->wr_start = wr_start;
    extended->wr_complete = wr_complete;
    extended->wr_abort = wr_abort;
    extended->wr_send = wr_send;
    extended->wr_send_imm = wr_send_imm;
    extended->wr_rdma_read = wr_rdma_read;
    extended->wr_rdma_write = wr_rdma_write;
    extended->wr_rdma_write_imm = wr_rdma_write_imm;
    extended->wr_set_sge = wr_set_sge;
    extended->wr_set_sge_list = wr_set_sge_list;
    extended->wr_set_inline_data = wr_set_inline_data;
    extended->wr_set_inline_data_list = wr_set_inline_data_list;
    extended->wr_set_ud_addr = wr_set_ud_addr;
    return &qp->verbs;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return ((struct qp *)qp)->operations ? &((struct qp *)qp)->extended : NULL;
}
