/* A stand-in libmlx5.so.1, with only what Data Direct needs. */
#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "tests/nic/verbs/private.h"

enum {
    ACCESS_DATA_DIRECT = 1
};

bool mlx5dv_is_supported(struct ibv_device *device);
int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t size);
struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access, int mlx5_access);

bool mlx5dv_is_supported(struct ibv_device *device)
{
    return strncmp(device->name, "mlx5", 4) == 0;
}

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t size)
{
    return emulated_data_direct_path(context, path, size);
}

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access, int mlx5_access)
{
    if (mlx5_access & ~ACCESS_DATA_DIRECT) {
        errno = EINVAL;
        return NULL;
    }
    return (mlx5_access ? emulated_data_direct_register : ibv_reg_dmabuf_mr)(pd, offset, length,
                                                                             iova, fd, access);
}
