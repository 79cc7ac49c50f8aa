#include "daemon/fabric/verbs/optional.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

#include "common/topology/sysfs.h"

enum {
    SPEED_UNIT_MBPS = 100,
    MLX5_ACCESS_DATA_DIRECT = 1,
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int (*query_port_speed)(struct ibv_context *, uint32_t, uint64_t *);
static struct ibv_mr *(*register_dmabuf)(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int);
static bool (*is_mlx5)(struct ibv_device *);
static int (*get_data_direct_path)(struct ibv_context *, char *, size_t);
static struct ibv_mr *(*register_direct)(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int,
                                         int);

static void load(void)
{
    query_port_speed = dlvsym(RTLD_DEFAULT, "ibv_query_port_speed", "IBVERBS_1.16");
    register_dmabuf = dlvsym(RTLD_DEFAULT, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
    void *mlx5 = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!mlx5)
        return;
    is_mlx5 = dlvsym(mlx5, "mlx5dv_is_supported", "MLX5_1.8");
    get_data_direct_path = dlvsym(mlx5, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25");
    register_direct = dlvsym(mlx5, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25");
}

unsigned verbs_effective_speed_mbps(struct ibv_context *context, unsigned port)
{
    uint64_t speed;
    pthread_once(&once, load);
    return query_port_speed && query_port_speed(context, port, &speed) == 0
               ? (unsigned)speed * SPEED_UNIT_MBPS
               : 0;
}

struct ibv_mr *verbs_register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length,
                                     uint64_t iova, int fd, int access)
{
    pthread_once(&once, load);
    errno = EOPNOTSUPP;
    return register_dmabuf ? register_dmabuf(pd, offset, length, iova, fd, access) : NULL;
}

struct ibv_mr *verbs_register_data_direct(struct ibv_pd *pd, uint64_t offset, size_t length,
                                          uint64_t iova, int fd, int access)
{
    return register_direct(pd, offset, length, iova, fd, access, MLX5_ACCESS_DATA_DIRECT);
}

void verbs_find_data_direct(struct ibv_context *context, char *path, size_t size)
{
    char below_sys[PATH_MAX];
    pthread_once(&once, load);
    if (!is_mlx5 || !get_data_direct_path || !register_direct || !is_mlx5(context->device) ||
        get_data_direct_path(context, below_sys, sizeof below_sys) != 0)
        return;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (!pd)
        return;
    /* A driver that has the call gets as far as the bad descriptor. */
    verbs_register_data_direct(pd, 0, 0, 0, -1, 0);
    if (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT)
        snprintf(path, size, SYSFS_ROOT "%s", below_sys);
    ibv_dealloc_pd(pd);
}
