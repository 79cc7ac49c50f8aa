/* GPU memory on the emulated NIC, with the fake CUDA driver behind the shim. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/topology/sysfs.h"
#include "tests/integration/fake_cuda/fake_cuda.h"
#include "tests/nic/checks/ends.h"

enum {
    PAGE = 4096,
    IOVA = 0x70000000,
};

static void start(const char *machine)
{
    void *context;
    ends_open(machine, "--cuda fake");
    ends_connect();
    CHECK(!fake_init(0) && !fake_context_retain(&context, 1) && !fake_context_set(context));
}

static struct ibv_send_wr aimed(enum ibv_wr_opcode opcode, uint32_t length, const struct ibv_mr *mr,
                                uint64_t address)
{
    struct ibv_send_wr request = plan(&a, opcode, length);
    request.wr.rdma.rkey = mr->rkey;
    request.wr.rdma.remote_addr = address;
    return request;
}

/* Writes and reads back, at sizes on both sides of each way of copying, and then deregisters. */
static void prove(struct ibv_mr *mr, uint64_t iova, uint8_t *bytes)
{
    static const uint32_t sizes[] = {1, 7, 128, 1024, 32767, 32768, BYTES / 2 + 128};
    CHECK(mr);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        fill(a.memory, sizes[i]);
        memset(bytes, 0, sizes[i] + 1);
        CHECK(!carry_out(&a, aimed(IBV_WR_RDMA_WRITE, sizes[i], mr, iova)));
        CHECK(memcmp(a.memory, bytes, sizes[i]) == 0 && !bytes[sizes[i]]);
        memset(a.memory, 0, sizes[i]);
        CHECK(!carry_out(&a, aimed(IBV_WR_RDMA_READ, sizes[i], mr, iova)));
        CHECK(memcmp(a.memory, bytes, sizes[i]) == 0);
    }
    CHECK(!ibv_dereg_mr(mr));
}

static void prove_dmabuf(enum fake_memory kind, unsigned parts)
{
    struct emu_mr mrs[2];
    int fd;
    uint64_t address = fake_gpu_allocate(kind, BYTES / parts, parts);
    CHECK(!fake_export_range(&fd, address + PAGE, BYTES - PAGE, CUDA_RANGE_DMABUF_FD, 0));
    CHECK(!ibv_reg_dmabuf_mr(b.pd, PAGE, BYTES - PAGE, IOVA, fd, ALL_ACCESS) && errno == EINVAL);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(b.pd, PAGE, BYTES - 2 * PAGE, IOVA, fd, ALL_ACCESS);
    /* The region keeps the memory. */
    close(fd);
    CHECK(emu_mrs(B, mrs, 2) == 2 && mrs[1].kind == EMU_DMABUF && mrs[1].gpu == 1);
    prove(mr, IOVA, fake_gpu_bytes(address + 2 * PAGE));
    CHECK(kind != FAKE_LEGACY || fake_gpu_mappers(address) == 1);
    fake_gpu_free(address);
}

TEST(a_dmabuf_reaches_both_kinds_of_memory)
{
    start("ib");
    prove_dmabuf(FAKE_LEGACY, 1);
    prove_dmabuf(FAKE_VMM, 4);
    emu_set(B, "gpu_lines=on");
    prove_dmabuf(FAKE_VMM, 1);
    CHECK(!fake_gpu_copies() && emu_count(B, "gpu_bytes") && !emu_count(A, "gpu_bytes"));
}

static struct ibv_mr *register_peer(uint64_t address)
{
    return ibv_reg_mr(b.pd, (void *)address, BYTES - PAGE, ALL_ACCESS);
}

TEST(peer_memory_is_a_setting)
{
    start("ib");
    uint64_t legacy = fake_gpu_allocate(FAKE_LEGACY, BYTES, 1) + 256;
    uint64_t vmm = fake_gpu_allocate(FAKE_VMM, BYTES / 2, 2);
    CHECK(!register_peer(legacy) && errno == EFAULT);
    emu_set(B, "peermem=legacy");
    prove(register_peer(legacy), legacy, fake_gpu_bytes(legacy));
    CHECK(!register_peer(vmm) && errno == EFAULT);
    emu_set(B, "peermem=on refuse_gpus=0");
    prove(register_peer(vmm), vmm, fake_gpu_bytes(vmm));
    emu_set(B, "refuse_gpus=0,1");
    CHECK(!register_peer(vmm) && errno == EFAULT);
    fake_gpu_free(legacy - 256);
    fake_gpu_free(vmm);
}

TEST(the_entry_point_lookup_leads_to_the_shim)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *found;
    int (*look_up)(const char *, void **, int, uint64_t, int *) =
        dlsym(cuda, "cuGetProcAddress_v2");
    start("ib");
    /* The CUDA runtime asks for the look-up itself first. */
    CHECK(!look_up("cuGetProcAddress", (void **)&look_up, 12000, 0, NULL));
    CHECK(!look_up("cuInit", &found, 2000, 0, NULL) && found == dlsym(cuda, "cuInit"));
    __typeof__(fake_export_range) *export;
    CHECK(!look_up("cuMemGetHandleForAddressRange", (void **)&export, 11070, 0, NULL));
    int fd;
    uint64_t address = fake_gpu_allocate(FAKE_VMM, BYTES, 1);
    CHECK(!export(&fd, address, BYTES, CUDA_RANGE_DMABUF_FD, 0));
    prove(ibv_reg_dmabuf_mr(b.pd, 0, BYTES, address, fd, ALL_ACCESS), address,
          fake_gpu_bytes(address));
    close(fd);
    fake_gpu_free(address);
}

TEST(a_write_lags_until_a_read)
{
    ends_start();
    int fd = emu_dmabuf(3, PAGE);
    volatile uint8_t *bytes = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(b.pd, 0, PAGE, IOVA, fd, ALL_ACCESS);
    emu_set(B, "gpu_lag=forever");
    CHECK(mr && !carry_out(&a, aimed(IBV_WR_RDMA_WRITE, 8, mr, IOVA)) && !bytes[0]);
    CHECK(!carry_out(&a, plan(&a, IBV_WR_RDMA_READ, 0)) && !bytes[0]);
    CHECK(!carry_out(&a, aimed(IBV_WR_RDMA_READ, 1, mr, IOVA + 1)) && bytes[0]);
    emu_set(B, "gpu_lag=1ms");
    CHECK(!carry_out(&a, aimed(IBV_WR_RDMA_WRITE, 8, mr, IOVA + 8)));
    AWAIT(bytes[8]);

    emu_set(B, "refuse_gpus=3");
    CHECK(!ibv_reg_dmabuf_mr(b.pd, 0, PAGE, IOVA, fd, ALL_ACCESS) && errno == EOPNOTSUPP);
    emu_set(B, "dmabuf=off");
    CHECK(!ibv_reg_dmabuf_mr(b.pd, 0, 0, 0, -1, 0) && errno == EOPNOTSUPP);
    CHECK(!ibv_dereg_mr(mr) && !munmap((void *)bytes, PAGE) && !close(fd));
}

TEST(data_direct_is_found_as_nccl_finds_it)
{
    char path[PATH_MAX];
    struct emu_mr mrs[2];
    ends_open("[switch s]\nsocket = 0\n[nic mlx5_0]\ndata_direct = s\n[nic mlx5_1]\nsocket = 0\n",
              NULL);
    void *mlx5 = dlopen(sysfs_path(path, "%s/../../lib/libmlx5.so", emu_sysfs(0)), RTLD_NOW);
    CHECK(mlx5);
    bool (*is_supported)(void *) = dlvsym(mlx5, "mlx5dv_is_supported", "MLX5_1.8");
    int (*get_path)(void *, char *, size_t) =
        dlvsym(mlx5, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25");
    struct ibv_mr *(*reg)(void *, uint64_t, size_t, uint64_t, int, int, int) =
        dlvsym(mlx5, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25");
    CHECK(is_supported(b.context->device) && !get_path(b.context, path, sizeof path));
    CHECK(sysfs_exists(emu_sysfs(1), path) && !reg(b.pd, 0, 0, 0, -1, 0, 0) && errno == EBADF);
    struct ibv_context *plain = open_nic(1, "mlx5_1");
    CHECK(get_path(plain, path, sizeof path) == ENODEV && !ibv_close_device(plain));

    int fd = emu_dmabuf(0, PAGE);
    struct ibv_mr *mr = reg(b.pd, 0, PAGE, IOVA, fd, ALL_ACCESS, 1);
    CHECK(mr && emu_mrs(B, mrs, 2) == 2 && mrs[1].kind == EMU_DATA_DIRECT);
    CHECK(!ibv_dereg_mr(mr) && !close(fd));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        nic_test(a_dmabuf_reaches_both_kinds_of_memory),    nic_test(peer_memory_is_a_setting),
        nic_test(the_entry_point_lookup_leads_to_the_shim), nic_test(a_write_lags_until_a_read),
        nic_test(data_direct_is_found_as_nccl_finds_it),
    };
    return cmocka_run_group_tests_name("gpu", tests, NULL, NULL);
}
