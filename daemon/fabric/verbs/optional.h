/* Calls that only newer rdma-core has, found at run time so that one build serves every node. Any
 * thread. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* What the port can carry now, which for a bond depends on its members. 0 if unknown. */
unsigned verbs_effective_speed_mbps(struct ibv_context *context, unsigned port);

/* ibv_reg_dmabuf_mr, which fails with EOPNOTSUPP before rdma-core 34. */
struct ibv_mr *verbs_register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length,
                                     uint64_t iova, int fd, int access);

/* ConnectX-8's Data Direct is a second PCI function, beside the GPU. `path` gets its directory in
 * sysfs, and is left alone if the NIC has none that works. */
void verbs_find_data_direct(struct ibv_context *context, char *path, size_t size);
/* As verbs_register_dmabuf, through that function. Only where it was found. */
struct ibv_mr *verbs_register_data_direct(struct ibv_pd *pd, uint64_t offset, size_t length,
                                          uint64_t iova, int fd, int access);
