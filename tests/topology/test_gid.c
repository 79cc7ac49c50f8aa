#include <string.h>

#include "common/topology/address.h"
#include "tests/topology/fake_sysfs.h"

#define EMPTY "0000:0000:0000:0000:0000:0000:0000:0000"

/* The kernel gives each address two slots, RoCE v1 and then v2. */
static void add_pair(int slot, const char *address, const char *interface)
{
    fake_port("mlx5_0", 1, "Ethernet", NULL);
    fake_gid("mlx5_0", slot, address, "IB/RoCE v1", interface);
    fake_gid("mlx5_0", slot + 1, address, "RoCE v2", interface);
}

static const struct gid_table *read_table(void)
{
    return &fake_read()->ports[0].gids;
}

static int chosen_in(const char *subnet_text)
{
    struct subnet subnet;
    assert_true(subnet_parse(subnet_text, &subnet));
    const struct gid_entry *entry = gid_choose(read_table(), &subnet);
    return entry ? entry->index : -1;
}

static int chosen(void)
{
    return chosen_in("::/0");
}

static enum gid_verdict verdict_of(unsigned position)
{
    const struct gid_table *table = read_table();
    return gid_judge(table, NULL, &table->entries[position]);
}

static void routable_v2_wins(void **state)
{
    (void)state;
    add_pair(0, "fe80::1", "eth0");
    add_pair(2, "::ffff:192.0.2.5", "eth0");
    assert_int_equal(chosen(), 3);
    assert_int_equal(verdict_of(0), GID_NOT_V2);
    assert_int_equal(verdict_of(1), GID_NOT_ROUTABLE);
    assert_int_equal(verdict_of(2), GID_NOT_V2);
    assert_int_equal(verdict_of(3), GID_CHOSEN);
}

static void any_family_serves_and_a_subnet_overrides(void **state)
{
    (void)state;
    add_pair(0, "fe80::1", "eth0");
    assert_int_equal(chosen(), 1);
    add_pair(2, "::ffff:169.254.0.7", "eth0");
    add_pair(4, "2001:db8::5", "eth0");
    assert_int_equal(chosen(), 5);
    add_pair(10, "::ffff:192.0.2.5", "eth0");
    assert_int_equal(chosen(), 11);
    assert_int_equal(chosen_in("2001:db8::/32"), 5);
    assert_int_equal(chosen_in("198.51.100.0/24"), -1);
}

static void holes_are_skipped_in_a_pod(void **state)
{
    (void)state;
    fake_interface("net1", "up", "192.0.2.6/24");
    fake_gid("mlx5_0", 0, EMPTY, NULL, NULL);
    fake_gid("mlx5_0", 3, "::ffff:192.0.2.5", NULL, NULL);
    fake_gid("mlx5_0", 4, "garbage", "RoCE v2", NULL);
    add_pair(6, "::ffff:192.0.2.6", "net1");
    assert_int_equal(chosen(), 7);
    assert_int_equal(verdict_of(0), GID_TYPE_UNREADABLE);
}

static void own_interface_beats_an_earlier_slot(void **state)
{
    (void)state;
    add_pair(0, "fe80::1", "eth0");
    add_pair(2, "::ffff:192.0.2.99", "net1");
    add_pair(4, "2001:db8:1::5", "eth0.7");
    assert_int_equal(chosen(), 5);
    add_pair(6, "2001:db8::5", "eth0");
    assert_int_equal(chosen(), 7);
    assert_int_equal(verdict_of(3), GID_NOT_OWN_INTERFACE);
}

static void a_host_never_takes_a_pods_entry(void **state)
{
    (void)state;
    fake_interface("eth0", "up", "fe80::1/64");
    add_pair(0, "fe80::1", "eth0");
    add_pair(2, "::ffff:192.0.2.98", "net1");
    add_pair(4, "::ffff:192.0.2.99", "eth0");
    assert_int_equal(chosen(), 1);
    assert_int_equal(verdict_of(3), GID_OF_CONTAINER);
    assert_int_equal(verdict_of(5), GID_OF_CONTAINER);
}

static void a_bond_is_the_ports_own_interface(void **state)
{
    (void)state;
    fake_file("0", "class/infiniband/mlx5_0/device/net/eth0/dev_port");
    add_pair(0, "fe80::1", "bond0");
    assert_string_equal(read_table()->own_interface, "bond0");
}

static void an_address_is_found_after_its_slot_moves(void **state)
{
    (void)state;
    add_pair(0, "fe80::1", "eth0");
    add_pair(2, "::ffff:192.0.2.5", "eth0");
    struct gid_entry remembered = read_table()->entries[3];
    add_pair(2, EMPTY, NULL);
    assert_null(gid_find_again(read_table(), &remembered));
    add_pair(2, "::ffff:192.0.2.77", "eth0");
    add_pair(4, "::ffff:192.0.2.5", "eth0");
    assert_int_equal(gid_find_again(read_table(), &remembered)->index, 5);
}

static void infiniband_takes_its_first_gid(void **state)
{
    (void)state;
    fake_port("mlx5_0", 1, "InfiniBand", NULL);
    fake_gid("mlx5_0", 1, "fe80::", NULL, NULL);
    assert_int_equal(chosen(), -1);
    assert_non_null(strstr(gid_explain_none(read_table(), NULL), "empty"));
    fake_gid("mlx5_0", 0, "fe80::2:c903:1:1", "IB/RoCE v1", NULL);
    assert_int_equal(chosen(), 0);
}

static void partition_keys_are_found_by_value(void **state)
{
    (void)state;
    const struct pkey_table table = {5, {0x7fff, 0x0012, 0x8012, 0x8000, 0x8013}};
    assert_int_equal(pkey_find(&table, 0), 2);
    assert_int_equal(pkey_find(&table, 0x12), 2);
    assert_int_equal(pkey_find(&table, 0x8013), 4);
    assert_int_equal(pkey_find(&table, 0xffff), 0);
    assert_int_equal(pkey_find(&table, 0x14), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sysfs_test(routable_v2_wins),
        sysfs_test(any_family_serves_and_a_subnet_overrides),
        sysfs_test(holes_are_skipped_in_a_pod),
        sysfs_test(own_interface_beats_an_earlier_slot),
        sysfs_test(a_host_never_takes_a_pods_entry),
        sysfs_test(a_bond_is_the_ports_own_interface),
        sysfs_test(an_address_is_found_after_its_slot_moves),
        sysfs_test(infiniband_takes_its_first_gid),
        cmocka_unit_test(partition_keys_are_found_by_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
