#include <stdio.h>
#include <string.h>

#include "common/topology/address.h"
#include "common/topology/selection.h"
#include "tests/topology/fake_sysfs.h"

#define NAMES(...)                                                 \
    {                                                              \
        (const char[][NIC_NAME_SIZE]){__VA_ARGS__},                \
            sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *) \
    }
#define SELECT(...) select_with(&(struct nic_rules){__VA_ARGS__})

static struct nic_selection selection;

/* The selected names, each followed by a space. */
static const char *select_with(const struct nic_rules *rules)
{
    static char names[256];
    int length = 0;
    nic_selection_free(&selection);
    assert_true(nic_select(&selection, fake_read(), rules));
    names[0] = '\0';
    for (unsigned i = 0; i < selection.count; i++)
        if (selection.nics[i].verdict == NIC_SELECTED)
            length += sprintf(names + length, "%s ", selection.nics[i].info.name);
    return names;
}

static void assert_rejected(unsigned position, enum nic_verdict verdict, const char *words)
{
    assert_int_equal(selection.nics[position].verdict, verdict);
    assert_non_null(strstr(selection.nics[position].reason, words));
}

static void add_infiniband(const char *device, const char *pci_path)
{
    fake_port(device, 1, "InfiniBand", "400 Gb/sec (4X NDR)");
    fake_gid(device, 0, "fe80::2:c903:1:1", NULL, NULL);
    if (pci_path)
        fake_attach("infiniband", device, pci_path);
}

static void add_roce(const char *device, const char *rate)
{
    fake_port(device, 1, "Ethernet", rate);
    fake_gid(device, 3, "::ffff:192.0.2.5", "RoCE v2", "eth0");
    fake_interface("eth0", "up", "192.0.2.5/24");
}

static void unlike_fabrics_are_kept_apart_in_pci_order(void **state)
{
    (void)state;
    add_infiniband("mlx5_0", "pci0000:c0/0000:c1:00.0");
    add_infiniband("mlx5_1", "pci0000:a0/0000:a1:00.0");
    add_infiniband("mlx5_10", "pci0000:10/0000:11:00.0");
    add_roce("mlx5_2", "25 Gb/sec (1X EDR)");
    fake_file("0x1", "class/infiniband/mlx5_2/ports/1/lid");
    assert_string_equal(SELECT(0), "mlx5_10 mlx5_1 mlx5_0 ");
    assert_rejected(3, NIC_LEFT_OUT, "it is roce");
    assert_string_equal(SELECT(.include = NAMES("mlx5_1")), "mlx5_1 ");
    assert_string_equal(SELECT(.include = NAMES("mlx5_2:1")), "mlx5_2 ");
    assert_string_equal(SELECT(.exclude = NAMES("mlx5_1")), "mlx5_10 mlx5_0 ");
    assert_string_equal(SELECT(.include = NAMES("mlx5")), "");
    assert_rejected(selection.count - 1, NIC_FAULTY, "no such NIC");
}

static void a_nic_is_described_truly(void **state)
{
    (void)state;
    add_roce("mlx5_0", "2.5 Gb/sec (1X SDR)");
    fake_attach("infiniband", "mlx5_0", "pci0000:a0/0000:a0:00.0/0000:a1:00.1/mlx5_core.sf.2");
    fake_file("1", "devices/pci0000:a0/0000:a0:00.0/0000:a1:00.1/numa_node");
    fake_file("b859:9f03:00d4:0001", "class/infiniband/mlx5_0/node_guid");
    assert_string_equal(SELECT(0), "mlx5_0 ");
    const struct nic_info *info = &selection.nics[0].info;
    char text[IP_TEXT_SIZE];
    assert_string_equal(info->pci_path, "/sys/devices/pci0000:a0/0000:a0:00.0/0000:a1:00.1");
    assert_int_equal(info->guid, 0xb8599f0300d40001);
    assert_int_equal(info->kind, NIC_ROCE);
    assert_int_equal(info->speed_mbps, 2500);
    assert_int_equal(info->numa_node, 1);
    assert_int_equal(info->gid_index, 3);
    assert_string_equal(ip_format(&info->subnet.address, text), "192.0.2.5");
    assert_int_equal(info->subnet.bits, 120);
}

static void a_copy_without_links_keeps_its_pci_paths(void **state)
{
    (void)state;
    add_infiniband("mlx5_0", NULL);
    add_infiniband("mlx5_1", NULL);
    fake_file("", "devices/pci0000:c0/0000:c1:00.0/infiniband/mlx5_0/uevent");
    fake_file("", "devices/pci0000:a0/0000:a1:00.0/uevent");
    fake_file("DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:a1:00.0",
              "class/infiniband/mlx5_1/device/uevent");
    assert_string_equal(SELECT(0), "mlx5_1 mlx5_0 ");
    assert_string_equal(selection.nics[0].info.pci_path, "/sys/devices/pci0000:a0/0000:a1:00.0");
    assert_string_equal(selection.nics[1].info.pci_path, "/sys/devices/pci0000:c0/0000:c1:00.0");
    assert_true(selection.nics[0].info.guid && selection.nics[1].info.guid);
    assert_int_not_equal(selection.nics[0].info.guid, selection.nics[1].info.guid);
}

static void efa_is_known_by_its_driver(void **state)
{
    (void)state;
    fake_port("rdmap16s27", 1, "Unknown", "100 Gb/sec (4X EDR)");
    assert_string_equal(SELECT(0), "");
    fake_link("class/infiniband/rdmap16s27/device/driver", "bus/pci/drivers/efa");
    assert_string_equal(SELECT(0), "rdmap16s27 ");
    assert_int_equal(selection.nics[0].info.kind, NIC_EFA);
    assert_int_equal(selection.nics[0].info.gid_index, -1);
}

static void ports_are_named_and_judged_one_by_one(void **state)
{
    (void)state;
    add_infiniband("mlx4_0", NULL);
    fake_file("0x7fff", "class/infiniband/mlx4_0/ports/1/pkeys/0");
    fake_file("0x8012", "class/infiniband/mlx4_0/ports/1/pkeys/1");
    fake_port("mlx4_0", 2, "InfiniBand", NULL);
    fake_file("2: INIT", "class/infiniband/mlx4_0/ports/2/state");
    assert_string_equal(SELECT(.pkey = 0x12), "mlx4_0:1 ");
    assert_int_equal(selection.nics[0].pkey_index, 1);
    assert_rejected(1, NIC_DOWN, "subnet manager");
    assert_string_equal(SELECT(.pkey = 0x8013), "");
    assert_rejected(0, NIC_FAULTY, "0x8013");
    assert_string_equal(SELECT(.pkey = 8012), "");
    assert_rejected(0, NIC_FAULTY, "is decimal, so write 0x8012");
}

static void tcp_is_the_last_resort_and_says_so(void **state)
{
    (void)state;
    add_roce("mlx5_0", NULL);
    assert_string_equal(SELECT(0), "mlx5_0 ");
    assert_string_equal(SELECT(.wish = WISH_TCP), "eth0 ");
    assert_string_equal(selection.tcp_fallback, "");
    assert_string_equal(SELECT(.include = NAMES("eth0")), "eth0 ");
    assert_string_equal(selection.tcp_fallback, "");

    fake_gid("mlx5_0", 3, "::", NULL, NULL);
    assert_string_equal(SELECT(0), "eth0 ");
    assert_non_null(strstr(selection.tcp_fallback, "mlx5_0: the GID table is empty"));
    assert_string_equal(SELECT(.wish = WISH_RDMA), "");
    assert_string_equal(SELECT(.include = NAMES("mlx5_0")), "");
}

static void a_port_that_is_down_is_awaited_and_not_replaced_by_tcp(void **state)
{
    (void)state;
    struct subnet elsewhere;
    add_roce("mlx5_0", NULL);
    assert_true(subnet_parse("198.51.100.0/24", &elsewhere));
    assert_string_equal(SELECT(.gid_subnet = elsewhere), "");
    assert_true(selection.nics[0].awaited);

    fake_file("1: DOWN", "class/infiniband/mlx5_0/ports/1/state");
    assert_string_equal(SELECT(0), "");
    assert_rejected(0, NIC_DOWN, "the port is down");
    assert_true(selection.nics[0].awaited);
    assert_string_equal(SELECT(.wish = WISH_TCP), "eth0 ");
    assert_false(selection.nics[0].awaited);

    add_infiniband("mlx5_1", NULL);
    assert_string_equal(SELECT(0), "mlx5_1 ");
    assert_false(selection.nics[0].awaited);
}

static void tcp_takes_only_interfaces_that_reach_other_nodes(void **state)
{
    (void)state;
    fake_interface("lo", "unknown", "127.0.0.1/8");
    fake_interface("docker0", "up", "172.17.0.1/16");
    fake_interface("eth1", "down", "198.51.100.1/24");
    fake_interface("eth2", "up", "fe80::1/64");
    assert_string_equal(SELECT(0), "lo ");
    fake_interface("eth0", "up", "2001:db8::5/64");
    assert_string_equal(SELECT(0), "eth0 ");
    assert_string_equal(selection.tcp_fallback, "this node has no RDMA NIC");
    assert_string_equal(SELECT(.include = NAMES("lo", "docker0", "eth2")), "docker0 lo ");
    assert_rejected(3, NIC_FAULTY, "no address");
}

static void this_machine_has_loopback(void **state)
{
    (void)state;
    struct topology topology;
    assert_true(topology_read(&topology, NULL));
    assert_true(topology_interface(&topology, "lo")->loopback);
    topology_free(&topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sysfs_test(unlike_fabrics_are_kept_apart_in_pci_order),
        sysfs_test(a_nic_is_described_truly),
        sysfs_test(a_copy_without_links_keeps_its_pci_paths),
        sysfs_test(efa_is_known_by_its_driver),
        sysfs_test(ports_are_named_and_judged_one_by_one),
        sysfs_test(tcp_is_the_last_resort_and_says_so),
        sysfs_test(a_port_that_is_down_is_awaited_and_not_replaced_by_tcp),
        sysfs_test(tcp_takes_only_interfaces_that_reach_other_nodes),
        cmocka_unit_test(this_machine_has_loopback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
