/* What the emulator's machines look like in sysfs. */
#include <limits.h>
#include <stdio.h>

#include "common/topology/pci_tree.h"
#include "common/topology/sysfs.h"
#include "common/topology/topology.h"
#include "tests/nic/checks/ends.h"

static const char *resolve(const char *path)
{
    static char resolved[2][PATH_MAX];
    static unsigned next;
    char whole[PATH_MAX];
    const char *found =
        realpath(sysfs_path(whole, "%s/%s", emu_sysfs(1), path), resolved[next ^= 1]);
    CHECK(found);
    return found;
}

static size_t shared_depth(const char *first, const char *second)
{
    size_t depth = 0;
    for (; *first && *first == *second; first++, second++)
        depth += *first == '/';
    return depth;
}

TEST(each_gpu_of_a_dgx_shares_a_switch_with_its_nic)
{
    static const unsigned compute[] = {0, 3, 4, 5, 6, 9, 10, 11};
    struct topology topology;
    struct pci_tree tree;
    unsigned gpus = 0;
    emu_start("dgx", NULL);
    CHECK(topology_read(&topology, emu_sysfs(1)) && pci_tree_read(&tree, emu_sysfs(1)));
    assert_int_equal(topology.port_count, 12);
    for (unsigned i = 0; i < tree.count; i++) {
        const struct pci_location *gpu = &tree.functions[i].location;
        if (!tree.functions[i].is_gpu)
            continue;
        const struct rdma_port *port = &topology.ports[compute[gpus]];
        assert_int_equal(strtoul(port->name + strlen("mlx5_"), NULL, 10), compute[gpus]);
        CHECK(port->speed_mbps == 400000 && port->pci.numa_node == (int)gpus / 4);
        /* /sys/devices/ROOT/PORT/SWITCH/ */
        assert_int_equal(shared_depth(gpu->path, port->pci.path), 6);
        gpus++;
    }
    CHECK(gpus == 8 && topology.ports[7].speed_mbps == 200000);
    topology_free(&topology);
    pci_tree_free(&tree);
}

TEST(functions_and_ports_are_where_a_kernel_puts_them)
{
    char text[64];
    emu_start("[nic pf]\nlink = roce\nports = 2\n2.speed = 800\n[nic vf]\nphysfn = pf\n", NULL);
    assert_string_equal(resolve("class/infiniband/vf/device/physfn"),
                        resolve("class/infiniband/pf/device"));
    /* NCCL's way from an address to a function. */
    assert_string_equal(resolve("class/pci_bus/0000:01/../../0000:01:00.1"),
                        resolve("class/infiniband/pf/device/virtfn0"));
    sysfs_text(resolve("class/infiniband/pf/ports/2"), "rate", text, sizeof text);
    assert_string_equal(text, "800 Gb/sec (4X XDR)");

    struct topology topology;
    emu_set("1/pf:2", "state=down");
    CHECK(topology_read(&topology, emu_sysfs(1)));
    CHECK(topology.ports[0].state == PORT_STATE_ACTIVE &&
          topology.ports[1].state == PORT_STATE_DOWN);
    const struct gid_entry *gid = gid_choose(&topology.ports[1].gids, NULL);
    CHECK(gid && gid->index == 3 && topology_subnet_of(&topology, &gid->address).bits == 96 + 16);
    topology_free(&topology);
}

TEST(a_nic_is_plugged_in_and_pulled_out)
{
    emu_start("ib", "--set present=off");
    CHECK(!open_nic(0, "mlx5_0") && !sysfs_exists(emu_sysfs(0), "class/infiniband/mlx5_0"));
    emu_set(A, "present=on");
    CHECK(sysfs_exists(emu_sysfs(0), "class/infiniband/mlx5_0/ports/1/state"));
    CHECK(sysfs_exists(emu_devices(0), "uverbs0") && !sysfs_exists(emu_devices(1), "uverbs0"));
    end_open(&a, 0);
    emu_set(A, "present=off");
    await_event(&a, IBV_EVENT_DEVICE_FATAL);
    CHECK(!open_nic(0, "mlx5_0") && !sysfs_exists(emu_sysfs(0), "class/infiniband/mlx5_0"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        nic_test(each_gpu_of_a_dgx_shares_a_switch_with_its_nic),
        nic_test(functions_and_ports_are_where_a_kernel_puts_them),
        nic_test(a_nic_is_plugged_in_and_pulled_out),
    };
    return cmocka_run_group_tests_name("machines", tests, NULL, NULL);
}
