/* A stand-in libefa.so.1. Its callers may have newer headers, and longer structures. */
#include <errno.h>
/* Newer headers declare these, and this file does without their types. */
#define efadv_query_mr declared_query_mr
#define efadv_query_cq declared_query_cq
#define efadv_query_qp_wqs declared_query_qp_wqs
#include <infiniband/efadv.h>
#undef efadv_query_mr
#undef efadv_query_cq
#undef efadv_query_qp_wqs
#include <string.h>
#include <sys/param.h>

#include "tests/nic/bus/efa.h"
#include "tests/nic/verbs/private.h"

enum {
    RDMA_MAX = 1 << 30,
    /* Where newer headers have a queue pair's flags. */
    QP_FLAGS_OFFSET = 12,
    QP_UNSOLICITED = 1,
};

static int give(void *to, uint32_t room, const void *from, size_t size)
{
    memset(to, 0, room);
    memcpy(to, from, MIN(room, size));
    return 0;
}

int efadv_query_device(struct ibv_context *ibvctx, struct efadv_device_attr *attr, uint32_t inlen)
{
    struct efadv_device_attr own = {
        .max_sq_wr = EFA_SENDS_MAX,
        .max_rq_wr = EFA_RECEIVES_MAX,
        .max_sq_sge = EFA_SEND_PIECES,
        .max_rq_sge = EFA_RECEIVE_PIECES,
        .inline_buf_size = EFA_INLINE_MAX,
        .device_caps = emulated_efa_capabilities(ibvctx) & ~EFA_BLOCKS_IN_ORDER,
        .max_rdma_size = RDMA_MAX,
    };
    return own.device_caps ? give(attr, inlen, &own, sizeof own) : EOPNOTSUPP;
}

int efadv_query_ah(struct ibv_ah *ibvah, struct efadv_ah_attr *attr, uint32_t inlen)
{
    struct efadv_ah_attr own = {.ahn = emulated_efa_handle_number(ibvah)};
    return give(attr, inlen, &own, sizeof own);
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *ibvctx, struct ibv_cq_init_attr_ex *attr_ex,
                                  struct efadv_cq_init_attr *efa_attr, uint32_t inlen)
{
    (void)efa_attr, (void)inlen;
    return emulated_efa_create_cq(ibvctx, attr_ex);
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *ibvcqx)
{
    return (struct efadv_cq *)emulated_efa_cq_of(ibvcqx);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *ibvctx, struct ibv_qp_init_attr_ex *attr_ex,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t inlen)
{
    (void)ibvctx, (void)inlen;
    uint16_t flags;
    memcpy(&flags, (char *)efa_attr + QP_FLAGS_OFFSET, sizeof flags);
    return emulated_efa_create_qp(attr_ex, flags & QP_UNSOLICITED);
}

/* Refusing the last two keeps libfabric off the device's own rings, as an older driver does. */
#define REFUSES(name)      \
    int name(void);        \
    int name(void)         \
    {                      \
        return EOPNOTSUPP; \
    }

REFUSES(efadv_query_mr)
REFUSES(efadv_query_cq)
REFUSES(efadv_query_qp_wqs)
