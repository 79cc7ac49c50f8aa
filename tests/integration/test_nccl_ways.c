/* What the plugin must do because of how NCCL itself behaves. */
#include <dlfcn.h>

#include "tests/integration/gpu_scene.h"

static int count_devices(void)
{
    int count;
    OK(job.net.devices(&count));
    return count;
}

static void on_two_rails(void (*body)(void))
{
    emu_start("ib-rails", NULL);
    rank_run(FERRYD_RUN(NEAR), body);
}

static void join_and_reload(void)
{
    for (int load = 0; load < 3; load++) {
        int joined;
        job_load(0);
        OK(job_init());
        assert_int_equal(count_devices(), 2);
        OK(plugin_make_vdevice(&job, (struct net_members_v12){2, {0, 1}}, &joined));
        CHECK(joined == 2 && count_devices() == 3);
        OK(plugin_finalize(&job));
        plugin_unload(&job);
    }
}

static void a_joined_device_is_not_counted_as_a_nic_after_a_reload(void)
{
    on_two_rails(join_and_reload);
}

static void check_device(int device, const char *name, int rail, int plane)
{
    struct net_properties_v12 properties;
    OK(plugin_properties(&job, device, &properties));
    assert_string_equal(properties.name, name);
    assert_int_equal(properties.rail, rail);
    assert_int_equal(properties.plane, plane);
}

static void read_names(void)
{
    job_start();
    check_device(0, "mlx5_0-ferry", NET_UNSET, NET_UNSET);
    setenv("NCCL_NET_FORCE_MERGE", "mlx5_0,mlx5_1", 1);
    check_device(1, "mlx5_1", NET_UNSET, NET_UNSET);
}

static void devices_do_not_take_the_names_of_gins_nics(void)
{
    on_two_rails(read_names);
}

static void read_placements(void)
{
    setenv("NCCL_IB_HCA", "=mlx5_0:1:3:0,mlx5_1::4:1", 1);
    job_start();
    check_device(0, "mlx5_0-ferry", 3, 0);
    check_device(1, "mlx5_1-ferry", 4, 1);
}

static void rails_and_planes_are_those_that_the_job_gives(void)
{
    on_two_rails(read_placements);
}

static void start_before_the_daemon(void)
{
    struct net_properties_v12 properties;
    setenv("FERRY_TIMEOUT", "0", 1);
    job_start();
    assert_int_equal(count_devices(), 1);
    /* NCCL holds a lock during an init, so only the first may wait. */
    setenv("FERRY_TIMEOUT", "3600", 1);
    OK(plugin_finalize(&job));
    OK(job_init());
    OK(plugin_finalize(&job));
    rank_pause();
    OK(job_init());
    OK(plugin_properties(&job, 0, &properties));
    CHECK_SAYS(job_warning(), "uses just the first");
}

static void a_job_that_a_late_daemon_leaves_on_one_nic_is_told(void)
{
    emu_start("ib-rails", NULL);
    struct ferryd *late = FERRYD_NEW(NEAR);
    struct rank *rank = rank_start(late, start_before_the_daemon);
    rank_await(rank);
    ferryd_start(late);
    rank_resume(rank);
    rank_finish(rank);
}

static void expect_refusal(const char *cause)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *sender;
    OK(plugin_listen(&job, 0, handle, &listener));
    assert_int_equal(job_try_connect(0, handle, &sender), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), cause);
}

static void start_with_a_deaf_env_plugin(void)
{
    static const char library[] = BUILD_ROOT "/tests/integration/libnccl-env-deaf.so";
    setenv("NCCL_ENV_PLUGIN", library, 1);
    CHECK(dlopen(library, RTLD_NOW));
    job_start();
    expect_refusal("LL128");
}

static void a_protocol_limit_that_nccl_will_not_see_is_not_relied_on(void)
{
    rank_run(ferryd_start(with_fake_gpus(FERRYD_NEW(NEAR, "gpu.mode=staged"))),
             start_with_a_deaf_env_plugin);
}

static void receive_on_the_gpu(struct loop loop, struct buffer *buffer)
{
    struct buffer from = buffer_new(loop.sender, &shared_memory, buffer->size);
    OK(buffer_register(buffer, loop.receiver));
    loop_carry(loop, &from, buffer);
    buffer_free(&from);
}

static void reuse_a_gpu_address(void)
{
    job_start();
    struct loop loop = loop_open();
    for (enum fake_memory kind = FAKE_LEGACY; kind <= FAKE_VMM; kind++) {
        struct buffer first = gpu_buffer(kind, 256 * KIB, 1), second = first;
        receive_on_the_gpu(loop, &first);
        fake_gpu_renew((uintptr_t)first.address);
        receive_on_the_gpu(loop, &second);
        buffer_deregister(&first);
        buffer_free(&second);
    }
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void a_gpu_buffer_may_be_freed_while_it_is_registered(void)
{
    struct ferryd *ferryd = ferryd_start(with_fake_gpus(FERRYD_NEW(NEAR, "gpu.mode=staged")));
    rank_run(ferryd, reuse_a_gpu_address);
    ferryd_await_idle(ferryd);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(a_joined_device_is_not_counted_as_a_nic_after_a_reload, needs_own_fabric),
        CASE_IF(devices_do_not_take_the_names_of_gins_nics, needs_own_fabric),
        CASE_IF(rails_and_planes_are_those_that_the_job_gives, needs_own_fabric),
        CASE_IF(a_job_that_a_late_daemon_leaves_on_one_nic_is_told, needs_own_fabric),
        CASE_IF(a_protocol_limit_that_nccl_will_not_see_is_not_relied_on, needs_tcp),
        CASE(a_gpu_buffer_may_be_freed_while_it_is_registered),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
