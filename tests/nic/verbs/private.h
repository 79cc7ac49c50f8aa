/* What the stand-in libibverbs exports for the stand-in libmlx5. */
#pragma once

#include <infiniband/verbs.h>

int emulated_data_direct_path(struct ibv_context *context, char *path, size_t size);
struct ibv_mr *emulated_data_direct_register(struct ibv_pd *pd, uint64_t offset, size_t length,
                                             uint64_t iova, int fd, int access);
