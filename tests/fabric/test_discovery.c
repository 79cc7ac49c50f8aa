/* Discovery on a fake sysfs and a fake libibverbs. TCP is the real libfabric, on loopback. */
#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/topology/sysfs.h"
#include "tests/fabric/fake_verbs.h"
#include "tests/fabric/node.h"

static int set_up(void **state)
{
    fake_verbs_reset();
    int status = node_set_up(state);
    fake_interface("lo", "unknown", "127.0.0.1/8");
    fake_file("0x9", "class/net/lo/flags");
    return status;
}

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
static void forbid_device(unsigned number)
{
    char path[PATH_MAX];
    obey_file_modes();
    assert_int_equal(chmod(sysfs_path(path, "%s/dev/uverbs%u", fake_root(), number), 0), 0);
    verbs.devices[number].open_error = ENOENT;
}

TEST(rdma_is_taken_with_no_settings_and_without_libfabric)
{
    fake_verbs_add("mlx5_0", 1, NULL);
    fake_verbs_add("mlx5_1", 1, NULL);
    fake_verbs_add("mlx5_2", 1, "::ffff:192.0.2.1");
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
    fake_verbs_add("mlx5_0", 1, NULL);
    fake_verbs_add("mlx5_1", 1, NULL);
    forbid_device(1);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_non_null(found.nics[0].fabric);
    assert_false(found.nics[1].fabric || found.nics[1].left_out);
    assert_says(found.nics[1].unusable.text, "/dev/uverbs1: Permission denied");
}

TEST(a_missing_driver_or_module_is_named)
{
    options.backend = BACKEND_VERBS;
    fake_verbs_add("mlx5_0", 1, NULL);
    verbs.device_count = 0;
    fake_port("mlx5_1", 1, "InfiniBand", "100 Gb/sec");
    fake_gid("mlx5_1", 0, "fe80::1", NULL, NULL);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_says(found.nics[0].unusable.text, "ibverbs-providers");
    assert_says(found.nics[1].unusable.text, "ib_uverbs");
}

TEST(tcp_is_a_loud_last_resort)
{
    node_discover();
    must(found.nics[0].fabric, &found.nics[0].unusable);
    assert_says(found.tcp_fallback.text, "no RDMA NIC");

    fake_verbs_add("mlx5_0", 1, NULL);
    forbid_device(0);
    node_discover();
    assert_int_equal(found.count, 2);
    assert_int_equal(found.nics[1].info.kind, NIC_TCP);
    assert_true(found.nics[1].fabric->traits.cpu_bound);
    assert_says(found.tcp_fallback.text, "mlx5_0: cannot open");
}

TEST(a_nic_that_was_asked_for_is_never_replaced_by_tcp)
{
    fake_verbs_add("mlx5_0", 1, NULL);
    forbid_device(0);
    options.include = (struct name_list){1, {"mlx5_0"}};
    node_discover();
    assert_int_equal(found.count, 1);
    assert_null(found.nics[0].fabric);
}

TEST(tcp_by_choice_is_no_fallback_and_takes_no_signal_or_thread)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGABRT};
    fake_verbs_add("mlx5_0", 1, NULL);
    options.backend = BACKEND_TCP;
    node_discover();
    assert_true(found.nics[0].left_out);
    assert_string_equal(found.tcp_fallback.text, "");
    assert_string_not_equal(found.libfabric_version, "");
    struct client *client = node_client(1, "pid 7");
    must(node_connect(client, client), &why);

    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        sigaction(signals[i], NULL, &action);
        assert_true(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
    struct sysfs_listing threads = sysfs_list("/proc/self", "task");
    assert_int_equal(threads.count, 1);
    sysfs_listing_free(&threads);
}

#define discovery_test(name) cmocka_unit_test_setup_teardown(name, set_up, node_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        discovery_test(rdma_is_taken_with_no_settings_and_without_libfabric),
        discovery_test(a_device_that_will_not_open_gives_its_path_and_true_error),
        discovery_test(a_missing_driver_or_module_is_named),
        discovery_test(tcp_is_a_loud_last_resort),
        discovery_test(a_nic_that_was_asked_for_is_never_replaced_by_tcp),
        discovery_test(tcp_by_choice_is_no_fallback_and_takes_no_signal_or_thread),
    };
    return cmocka_run_group_tests_name("discovery", tests, NULL, NULL);
}
