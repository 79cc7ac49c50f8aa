/* Discovery of emulated NICs. TCP is the real one, on loopback. */
#include <dlfcn.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/topology/sysfs.h"
#include "tests/fabric/emulated.h"

#define ONE IB_NIC("mlx5_0", "")
#define TWO ONE IB_NIC("mlx5_1", "")

/* So that file modes count for root too. */
static void obey_file_modes(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~(1U << CAP_DAC_OVERRIDE);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
}

/* libibverbs then reports the ENOENT of its second try, under /dev/char. */
static void forbid_device(const char *directory, unsigned number)
{
    char path[PATH_MAX];
    emu_set(number ? "0/mlx5_1" : "0/mlx5_0", "fail.open_device=ENOENT");
    obey_file_modes();
    assert_int_equal(chmod(sysfs_path(path, "%s/uverbs%u", directory, number), 0), 0);
}

/* A made-up sysfs, which shows mlx5_0 whatever the library says. */
static const char *make_up_sysfs(void)
{
    static char devices[PATH_MAX];
    node_sysfs = node_devices = NULL;
    node_add_uverbs("mlx5_0", 0);
    fake_port("mlx5_0", 1, "InfiniBand", "100 Gb/sec");
    fake_gid("mlx5_0", 0, "fe80::2", NULL, NULL);
    return sysfs_path(devices, "%s/dev", fake_root());
}

static void add_loopback(void)
{
    fake_interface("lo", "unknown", "127.0.0.1/8");
    fake_file("0x9", "class/net/lo/flags");
}

TEST(rdma_is_taken_with_no_settings_and_without_libfabric)
{
    node_build(TWO ROCE_NIC("mlx5_2", ""));
    node_discover();
    assert_int_equal(found.count, 3);
    assert_string_equal(found.nics[0].fabric->traits.backend, "verbs");
    assert_int_equal(found.nics[1].fabric->traits.order, ORDER_LL128);
    assert_true(!found.nics[2].fabric && found.nics[2].left_out);
    assert_string_equal(found.tcp_fallback.text, "");
    assert_string_equal(found.libfabric_version, "");
}

TEST(a_device_that_will_not_open_gives_its_path_and_true_error)
{
    node_build(TWO);
    forbid_device(node_devices, 1);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_non_null(found.nics[0].fabric);
    assert_false(found.nics[1].fabric || found.nics[1].left_out);
    assert_says(found.nics[1].unusable.text, "/uverbs1: Permission denied");
}

TEST(a_missing_driver_or_module_is_named)
{
    options.backend = BACKEND_VERBS;
    node_build(IB_NIC("mlx5_0", "present = off"));
    make_up_sysfs();
    fake_port("mlx5_1", 1, "InfiniBand", "100 Gb/sec");
    fake_gid("mlx5_1", 0, "fe80::1", NULL, NULL);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_says(found.nics[0].unusable.text, "ibverbs-providers");
    assert_says(found.nics[1].unusable.text, "ib_uverbs");
}

TEST(tcp_is_a_loud_last_resort)
{
    add_loopback();
    node_discover();
    must(found.nics[0].fabric, &found.nics[0].unusable);
    assert_says(found.tcp_fallback.text, "no RDMA NIC");

    node_build(ONE);
    forbid_device(make_up_sysfs(), 0);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_int_equal(found.nics[1].info.kind, NIC_TCP);
    assert_true(found.nics[1].fabric->traits.cpu_bound);
    assert_says(found.tcp_fallback.text, "mlx5_0: cannot open");
}

TEST(a_nic_that_was_asked_for_is_never_replaced_by_tcp)
{
    node_build(ONE);
    add_loopback();
    forbid_device(make_up_sysfs(), 0);
    options.include = (struct name_list){1, {"mlx5_0"}};
    node_discover();
    assert_int_equal(found.count, 1);
    assert_null(found.nics[0].fabric);
}

TEST(tcp_by_choice_is_no_fallback_and_takes_no_signal_or_thread)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGABRT};
    make_up_sysfs();
    add_loopback();
    options.backend = BACKEND_TCP;
    node_discover();
    assert_true(found.nics[0].left_out);
    assert_string_equal(found.tcp_fallback.text, "");
    assert_string_equal(found.libfabric_version, "");
    assert_null(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
    struct fabric *fabric = found.nics[1].fabric;
    const struct fabric_traits *legacy = fabric->ops->load_legacy(fabric, &why);
    assert_says(legacy ? legacy->backend : why.text, "libfabric ");

    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        sigaction(signals[i], NULL, &action);
        assert_true(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
    struct sysfs_listing threads = sysfs_list("/proc/self", "task");
    assert_int_equal(threads.count, 1);
    sysfs_listing_free(&threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        emulated_test(rdma_is_taken_with_no_settings_and_without_libfabric),
        emulated_test(a_device_that_will_not_open_gives_its_path_and_true_error),
        emulated_test(a_missing_driver_or_module_is_named),
        emulated_test(tcp_is_a_loud_last_resort),
        emulated_test(a_nic_that_was_asked_for_is_never_replaced_by_tcp),
        emulated_test(tcp_by_choice_is_no_fallback_and_takes_no_signal_or_thread),
    };
    return cmocka_run_group_tests_name("discovery", tests, NULL, NULL);
}
