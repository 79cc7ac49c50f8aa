#include <string.h>

#include "common/topology/pci_path.h"
#include "tests/topology/fake_sysfs.h"

#define SWITCH "pci0000:10/0000:10:01.0/0000:11:00.0"
#define INNER_A SWITCH "/0000:12:00.0/0000:13:00.0"
#define INNER_B SWITCH "/0000:12:04.0/0000:16:00.0"

static const struct pci_location *locate(const struct pci_tree *tree, const char *path)
{
    const struct pci_function *function = pci_tree_find(tree, strrchr(path, '/') + 1);
    assert_non_null(function);
    return &function->location;
}

static struct pci_path route_between(const char *gpu, const char *gpu_numa, const char *nic,
                                     const char *nic_numa)
{
    struct pci_tree tree;
    fake_file(gpu_numa, "devices/%s/numa_node", gpu);
    fake_file(nic_numa, "devices/%s/numa_node", nic);
    assert_true(pci_tree_read(&tree, fake_root()));
    struct pci_path route = pci_path_find(&tree, locate(&tree, gpu), locate(&tree, nic));
    pci_tree_free(&tree);
    return route;
}

static enum distance distance(const char *gpu, const char *nic)
{
    return route_between(gpu, "0", nic, "0").distance;
}

static void one_switch_is_pix(void **state)
{
    (void)state;
    struct pci_path route = route_between(SWITCH "/0000:12:00.0/0000:13:00.0", "0",
                                          SWITCH "/0000:12:04.0/0000:14:00.1", "0");
    assert_int_equal(route.distance, DISTANCE_PIX);
    assert_string_equal(route.shared_switch, "0000:11:00.0");
    assert_int_equal(route.bridge_count, 3);
    assert_string_equal(route.bridges[0].address, "0000:12:00.0");
    assert_string_equal(route.bridges[1].address, "0000:11:00.0");
    assert_string_equal(route.bridges[2].address, "0000:12:04.0");
    assert_int_equal(route.bridges[0].acs, ACS_UNKNOWN);
}

static void mark_broadcom(const char *path, const char *subsystem_device)
{
    fake_file("0x1000", "devices/%s/vendor", path);
    fake_file("0xc030", "devices/%s/device", path);
    fake_file("0x1000", "devices/%s/subsystem_vendor", path);
    fake_file(subsystem_device, "devices/%s/subsystem_device", path);
}

static void nested_switches_are_pxb_unless_they_are_one_chip(void **state)
{
    (void)state;
    const char *gpu = INNER_A "/0000:14:00.0/0000:15:00.0";
    const char *nic = INNER_B "/0000:17:00.0/0000:18:00.0";
    assert_int_equal(distance(gpu, nic), DISTANCE_PXB);
    assert_int_equal(distance(gpu, SWITCH "/0000:12:08.0/0000:19:00.0"), DISTANCE_PXB);
    mark_broadcom(SWITCH, "0x0072");
    mark_broadcom(INNER_A, "0x1003");
    assert_int_equal(distance(gpu, nic), DISTANCE_PXB);
    mark_broadcom(INNER_B, "0x1003");
    assert_int_equal(distance(gpu, nic), DISTANCE_PIX);
}

static void without_a_switch_the_numa_node_decides(void **state)
{
    (void)state;
    const char *gpu = "pci0000:a0/0000:a0:00.0/0000:a1:00.0";
    const char *nic = "pci0000:c0/0000:c0:00.0/0000:c1:00.0";
    assert_int_equal(distance(gpu, nic), DISTANCE_PHB);
    assert_int_equal(route_between(gpu, "0", nic, "1").distance, DISTANCE_SYS);
    /* A root port is no switch. */
    assert_int_equal(distance(gpu, "pci0000:a0/0000:a0:00.0/0000:a1:00.1"), DISTANCE_PHB);
    assert_int_equal(distance(gpu, "platform/soc/pci0001:00/0001:00:00.0"), DISTANCE_PHB);
    assert_int_equal(
        route_between("pci0000:00/0000:00:04.0", "-1", "pci0000:00/0000:00:05.0", "-1").distance,
        DISTANCE_PHB);
}

static void levels_are_read_as_nccl_reads_them(void **state)
{
    (void)state;
    enum distance level;
    assert_true(distance_parse_level("PHB", &level) && level == DISTANCE_PHB);
    assert_true(distance_parse_level("P2C", &level) && level == DISTANCE_PXB);
    assert_true(distance_parse_level("0", &level) && level == DISTANCE_LOC);
    assert_true(distance_parse_level("3", &level) && level == DISTANCE_PHB);
    assert_true(distance_parse_level("10", &level) && level == DISTANCE_SYS);
    assert_false(distance_parse_level("phb", &level));
    assert_false(distance_parse_level("", &level));
}

static void acs_is_found_along_the_capability_list(void **state)
{
    (void)state;
    /* Error reporting at 0x100 points to ACS at 0x140, whose control register is at 0x146. */
    uint8_t config[PCI_CONFIG_SIZE] = {[0x100] = 0x01, [0x103] = 0x14, [0x140] = 0x0d};
    config[0x144] = 0x5f;
    config[0x146] = 0x01;
    assert_int_equal(acs_from_config(config, sizeof config), ACS_OFF);
    config[0x146] = 0x0c;
    assert_int_equal(acs_from_config(config, sizeof config), ACS_REDIRECT);
    assert_int_equal(acs_from_config(config, 64), ACS_UNKNOWN);
    assert_int_equal(acs_from_config(config, 0x144), ACS_UNKNOWN);
    config[0x103] = 0x10;
    assert_int_equal(acs_from_config(config, sizeof config), ACS_UNKNOWN);
    config[0x103] = 0;
    assert_int_equal(acs_from_config(config, sizeof config), ACS_OFF);
    memset(config, 0xff, sizeof config);
    assert_int_equal(acs_from_config(config, sizeof config), ACS_UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sysfs_test(one_switch_is_pix),
        sysfs_test(nested_switches_are_pxb_unless_they_are_one_chip),
        sysfs_test(without_a_switch_the_numa_node_decides),
        cmocka_unit_test(levels_are_read_as_nccl_reads_them),
        cmocka_unit_test(acs_is_found_along_the_capability_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
