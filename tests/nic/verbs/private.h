/* What the stand-in libibverbs exports for the stand-ins for libmlx5 and libefa. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

int emulated_data_direct_path(struct ibv_context *context, char *path, size_t size);
struct ibv_mr *emulated_data_direct_register(struct ibv_pd *pd, uint64_t offset, size_t length,
                                             uint64_t iova, int fd, int access);

/* struct efadv_cq, as newer headers have it. */
struct emulated_efa_cq {
    uint64_t comp_mask;
    int (*read_sender)(struct emulated_efa_cq *cq, union ibv_gid *gid);
    bool (*is_unsolicited)(struct emulated_efa_cq *cq);
};

uint32_t emulated_efa_capabilities(const struct ibv_context *context);
uint32_t emulated_efa_handle_number(const struct ibv_ah *ah);
struct ibv_cq_ex *emulated_efa_create_cq(struct ibv_context *context,
                                         const struct ibv_cq_init_attr_ex *wanted);
struct emulated_efa_cq *emulated_efa_cq_of(struct ibv_cq_ex *cq);
struct ibv_qp *emulated_efa_create_qp(struct ibv_qp_init_attr_ex *wanted, bool unsolicited);
