/* GPUDirect on emulated NICs and the fake CUDA driver: the trial, restarts, and registrations. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/rdma/traffic.h"

#define TWO_SWITCHES \
    SWITCH("a") GPU(0, "a") NIC("mlx5_0", "a", "") SWITCH("b") GPU(1, "b") NIC("mlx5_1", "b", "")
#define BY_PEERMEM "--cuda fake --set dmabuf=off --set peermem="

/* Gives the near daemon's CUDA driver, and not its jobs', a trouble of fake_cuda.h's. */
static void set_trouble(const char *name, bool on)
{
    static char variable[128];
    char path[128];
    snprintf(variable, sizeof variable, "FAKE_CUDA_TROUBLES=%s", near->dir);
    near->environment[0] = variable;
    snprintf(path, sizeof path, "%s/%s", near->dir, name);
    CHECK(on ? close(creat(path, 0644)) == 0 : unlink(path) == 0);
}

static void start_in_trouble(const char *name)
{
    near = FERRYD_NEW(NEAR);
    set_trouble(name, true);
    ferryd_start(near);
    far = FERRYD_RUN(FAR);
}

static void restart_in_trouble(const char *options, const struct memory_kind *memory,
                               const char *trouble, bool forgets)
{
    char saved[128];
    emu_start("ib", options);
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.memory = memory});
    set_trouble(trouble, true);
    snprintf(saved, sizeof saved, "%s/gpu-trial", near->dir);
    if (forgets)
        unlink(saved);
    restart(near);
    traffic_round(traffic);
    CHECK(emu_count("0/*", "gpu_bytes") >= 200 * KIB);
    assert_int_equal(nic_of(near, "mlx5_0")->gpu_direct, !forgets);
    traffic_finish(traffic);
}

static void a_restart_does_not_wait_for_a_trial(void)
{
    restart_in_trouble("--cuda fake", &legacy_memory, "hung", false);
    traffic_run((struct traffic_plan){.memory = &legacy_memory});
}

/* As when the last daemon was of a release that saved nothing. */
static void a_job_keeps_its_dmabufs_whatever_the_trial_says(void)
{
    restart_in_trouble("--cuda fake", &legacy_memory, "not-ready", true);
}

static void a_job_keeps_its_peer_memory_through_a_restart(void)
{
    emu_start("ib", BY_PEERMEM "on");
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.memory = &vmm_memory});
    restart(near);
    restart(far);
    traffic_round(traffic);
    assert_int_equal(ferryd_stats(far)->ways->gpu_peermem, 1);
    traffic_finish(traffic);
}

static void a_full_gpu_does_not_turn_dmabufs_off(void)
{
    emu_start("ib", "--cuda fake");
    start_in_trouble("full");
    traffic_run((struct traffic_plan){.memory = &legacy_memory});
}

static void a_trial_is_repeated_until_cuda_is_ready(void)
{
    emu_start("ib", "--cuda fake");
    start_in_trouble("not-ready");
    CHECK(!nic_of(near, "mlx5_0")->gpu_direct);
    CHECK_SAYS(nic_of(near, "mlx5_0")->gpu_mechanisms[0]->reason, "start the CUDA driver");
    set_trouble("not-ready", false);
    AWAIT(nic_of(near, "mlx5_0")->gpu_direct);
    traffic_run((struct traffic_plan){.memory = &legacy_memory});
}

static void a_trial_is_repeated_until_the_nic_takes_gpu_memory(void)
{
    emu_start("ib", BY_PEERMEM "off");
    near = FERRYD_RUN(NEAR);
    CHECK(!nic_of(near, "mlx5_0")->gpu_direct);
    emu_set("*", "peermem=on");
    AWAIT(nic_of(near, "mlx5_0")->gpu_direct);
}

static void peer_memory_must_take_nccls_own_kind_of_buffer(void)
{
    emu_start("ib", BY_PEERMEM "legacy");
    const Ferry__Nic *nic = nic_of(FERRYD_RUN(NEAR), "mlx5_0");
    CHECK(!nic->gpu_direct);
    CHECK_SAYS(nic->gpu_mechanisms[1]->reason, "peer-memory");
}

static void use_both_nics(void)
{
    void *comms[2][2];
    struct net_properties_v12 properties;
    job_start();
    for (int device = 0; device < 2; device++) {
        char handle[NET_HANDLE_SIZE];
        void *listener;
        OK(plugin_properties(&job, device, &properties));
        OK(plugin_listen(&job, device, handle, &listener));
        OK(job_try_connect(device, handle, &comms[device][0]));
        OK(job_try_accept(listener, &comms[device][1]));
    }
    gpu_choose(1);
    struct buffer from = buffer_allocate(&legacy_memory, 64 * KIB);
    CHECK(buffer_register(&from, comms[0][0]) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "NIC mlx5_0");
    OK(buffer_register(&from, comms[1][0]));
    struct buffer to = buffer_new(comms[1][1], &legacy_memory, 64 * KIB);
    loop_carry((struct loop){comms[1][0], comms[1][1]}, &from, &to);
    buffer_free(&from);
    buffer_free(&to);
}

static void a_nic_need_reach_only_its_own_gpu(void)
{
    emu_start(TWO_SWITCHES,
              "--cuda fake --set */mlx5_0,refuse_gpus=1 --set */mlx5_1,refuse_gpus=0");
    near = FERRYD_RUN(NEAR);
    CHECK(nic_of(near, "mlx5_0")->gpu_direct && nic_of(near, "mlx5_1")->gpu_direct);
    rank_run(near, use_both_nics);
}

enum {
    /* What NCCL exports for 4,096 ends. */
    DMABUFS = 10240,
    PAGE = 4096,
};

static void register_many_dmabufs(void)
{
    static void *regions[DMABUFS];
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0);
    job_start();
    struct loop loop = loop_open();
    int fd = emu_dmabuf(0, (size_t)DMABUFS * PAGE);
    for (uintptr_t i = 0; i < DMABUFS; i++)
        OK(plugin_reg_mr_dmabuf(&job, loop.sender, (void *)(0x7e0000000000 + i * PAGE), PAGE,
                                i * PAGE, fd, &regions[i]));
    assert_int_equal(ferryd_stats(near)->registrations, DMABUFS);
}

static const char *needs_many_files(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max / 4 * 3 > DMABUFS
               ? needs_own_fabric()
               : "needs a higher limit on open files";
}

static void the_default_limits_hold_a_large_jobs_dmabufs(void)
{
    emu_start("ib", "--cuda fake");
    rank_run(near = FERRYD_RUN(NEAR), register_many_dmabufs);
}

/* The one registration of GPU memory on the near node. */
static struct emu_mr gpu_mr(void)
{
    struct emu_mr mrs[16];
    for (unsigned count = emu_mrs("0/*", mrs, COUNT(mrs)); count--;)
        if (mrs[count].kind != EMU_HOST)
            return mrs[count];
    FAIL("no GPU memory is registered");
}

static void gpu_memory_has_relaxed_ordering(void)
{
    emu_start("ib", "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.memory = &legacy_memory});
    CHECK(gpu_mr().access & IBV_ACCESS_RELAXED_ORDERING);
    traffic_finish(traffic);
}

static void expect_data_direct(void)
{
    struct net_properties_v12 direct, plain;
    job_start();
    device_named("mlx5_0", &direct);
    device_named("mlx5_1", &plain);
    CHECK(direct.force_flush && !plain.force_flush);
    CHECK(direct.pci_path && strcmp(direct.pci_path, nic_of(near, "mlx5_0")->pci_path) != 0);
}

static void data_direct_gives_nccl_its_own_path_and_a_flush(void)
{
    emu_start(SWITCH("a") SWITCH("b") GPU(0, "b") NIC("mlx5_0", "a", "data_direct = b")
                  NIC("mlx5_1", "a", ""),
              "--cuda fake");
    START_DAEMONS();
    rank_run(near, expect_data_direct);
    struct traffic *traffic = traffic_start((struct traffic_plan){.memory = &legacy_memory});
    assert_int_equal(gpu_mr().kind, EMU_DATA_DIRECT);
    traffic_finish(traffic);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(a_restart_does_not_wait_for_a_trial, needs_own_fabric),
        CASE_IF(a_job_keeps_its_dmabufs_whatever_the_trial_says, needs_own_fabric),
        CASE_IF(a_job_keeps_its_peer_memory_through_a_restart, needs_own_fabric),
        CASE_IF(a_full_gpu_does_not_turn_dmabufs_off, needs_own_fabric),
        CASE_IF(a_trial_is_repeated_until_cuda_is_ready, needs_own_fabric),
        CASE_IF(a_trial_is_repeated_until_the_nic_takes_gpu_memory, needs_own_fabric),
        CASE_IF(peer_memory_must_take_nccls_own_kind_of_buffer, needs_own_fabric),
        CASE_IF(a_nic_need_reach_only_its_own_gpu, needs_own_fabric),
        CASE_IF(the_default_limits_hold_a_large_jobs_dmabufs, needs_many_files),
        CASE_IF(gpu_memory_has_relaxed_ordering, needs_own_fabric),
        CASE_IF(data_direct_gives_nccl_its_own_path_and_a_flush, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
