/* The verbs back end on emulated NICs: following ports, and addressing peers. */
#include <poll.h>

#include "tests/fabric/emulated.h"

#define ROCE ROCE_NIC("a", "")
#define IB IB_NIC("a", "")

/* Waits, as the daemon does, for news of a NIC until it is in that state. True if its links have
 * gone stale meanwhile. */
#define AWAIT_NIC(nic, condition)                                                  \
    ({                                                                             \
        bool stale = false;                                                        \
        for (const struct nic_info *info = &found.nics[nic].info; !(condition);) { \
            struct pollfd news = {found.nics[nic].fabric->event_fd, POLLIN, 0};    \
            assert_int_equal(poll(&news, 1, 60000), 1);                            \
            stale |= node_refresh(nic);                                            \
            (void)info;                                                            \
        }                                                                          \
        stale;                                                                     \
    })

TEST(a_gid_is_followed_to_its_new_slot)
{
    struct client *client = only_client(ROCE);
    emu_set("*", "gid.2=none gid.3=192.0.2.99");
    assert_false(AWAIT_NIC(0, !info->up));
    assert_null(node_link(client, FABRIC_WRITER, -1));
    assert_says(why.text, "lost its address");

    emu_set("*", "gid.5=10.100.0.1");
    assert_true(AWAIT_NIC(0, info->up));
    assert_int_equal(found.nics[0].info.gid_index, 5);
    assert_false(node_refresh(0));
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->attr.ah_attr.grh.sgid_index, 5);
}

TEST(a_port_that_starts_down_takes_the_best_address_that_comes)
{
    static const char *const arrivals[] = {"fe80::1", "2001:db8::5", "10.100.0.1"};
    node_build(ROCE_NIC("a", "state = down"));
    emu_set("*", "gid.0=none gid.1=none gid.2=none gid.3=none");
    node_discover();
    struct client *client = node_client(0, "pid 7");
    assert_false(node_refresh(0) || found.nics[0].info.up);
    assert_says(found.nics[0].unusable.text, "the port is down");

    emu_set("*", "state=active");
    for (int slot = 4; slot < 7; slot++) {
        emu_set("*", "gid.%d=%s", slot, arrivals[slot - 4]);
        assert_true(AWAIT_NIC(0, info->up && info->gid_index == slot));
    }
    assert_int_equal(found.nics[0].info.subnet.bits, 96 + 16);

    /* Once in use, it keeps its address. */
    must(node_connect(client, client), &why);
    emu_set("*", "gid.0=10.100.0.6 speed=100");
    assert_false(AWAIT_NIC(0, info->speed_mbps == 100000));
    assert_int_equal(found.nics[0].info.gid_index, 6);
}

TEST(a_port_that_starts_without_a_subnet_manager_finds_its_partition)
{
    options.pkey = 0x12;
    struct client *client = only_client(IB_NIC("a", "state = init"));
    emu_set("*", "pkeys=0x7fff,0x8011,0x8012 state=active");
    assert_true(AWAIT_NIC(0, info->up));
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->attr.pkey_index, 2);
}

TEST(the_ports_of_a_device_share_it_and_change_apart)
{
    node_build(ROCE_NIC("a", "ports = 2\n2.gid.3 = 192.0.2.2"));
    node_discover();
    assert_int_equal(emu_count("*", "contexts"), 1);
    assert_int_equal(found.count, 2);

    emu_set("0/a:2", "gid.3=none gid.6=192.0.2.2 speed=25");
    assert_true(AWAIT_NIC(1, info->gid_index == 6 && info->speed_mbps == 25000));
    assert_false(node_refresh(0));
    assert_int_equal(found.nics[0].info.gid_index, 3);
    assert_int_equal(found.nics[0].info.speed_mbps, 400000);

    emu_set("*", "present=off");
    AWAIT_NIC(0, !info->up);
    AWAIT_NIC(1, !info->up);
}

TEST(a_port_that_comes_up_at_xdr_has_its_true_speed)
{
    only_client(IB_NIC("a", "state = down\nspeed = 10"));
    emu_set("*", "speed=800 state=active");
    AWAIT_NIC(0, info->up);
    assert_int_equal(found.nics[0].info.speed_mbps, 800000);
}

TEST(each_link_takes_the_smaller_mtu)
{
    struct client *a = only_client(ROCE ROCE_NIC("b", "mtu = 1024") ROCE_NIC("c", ""));
    must(node_connect(a, node_client(1, "b")), &why);
    must(node_connect(a, node_client(2, "c")), &why);
    assert_int_equal(queue_pair_of("0/a", 1)->attr.path_mtu, IBV_MTU_1024);
    assert_int_equal(queue_pair_of("0/b", 0)->attr.path_mtu, IBV_MTU_1024);
    struct emu_qp target = *queue_pair_of("0/c", 0), writer = *queue_pair_of("0/a", 0);
    assert_true(writer.attr.path_mtu == IBV_MTU_4096 && target.attr.path_mtu == IBV_MTU_4096);
    assert_int_equal(writer.attr.rq_psn, target.attr.sq_psn);
    assert_int_equal(writer.attr.dest_qp_num, target.qp_num);
    assert_int_equal(writer.attr.retry_cnt, 6);
    assert_int_equal(writer.attr.timeout, 14);
    assert_int_equal(writer.attr.qp_access_flags, 0);
}

TEST(a_partition_key_is_found_by_value)
{
    options.pkey = 0x12;
    struct client *client = only_client(IB_NIC("a", "pkeys = 0x7fff,0x8012\nlid = 11"));
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->attr.pkey_index, 1);
    assert_int_equal(newest_writer()->attr.ah_attr.dlid, 11);
    assert_false(newest_writer()->attr.ah_attr.is_global);

    emu_set("*", "pkeys=0x7fff,0x8011,0x8012");
    AWAIT_NIC(0, stale);
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->attr.pkey_index, 2);
}

TEST(another_infiniband_subnet_is_reached_by_its_flid)
{
    struct client *a = only_client(IB_NIC("a", "flid = 900") IB_NIC("b", "flid = 901\nlid = 12")
                                       IB_NIC("c", "subnet = 1\nflid = 902"));
    must(node_connect(a, node_client(1, "b")), &why);
    assert_int_equal(queue_pair_of("0/a", 0)->attr.ah_attr.dlid, 12);
    assert_false(queue_pair_of("0/a", 0)->attr.ah_attr.is_global);

    struct client *c = node_client(2, "c");
    assert_int_equal(ops->send(must(node_connect(a, c), &why), "routed", 6), FABRIC_POSTED);
    assert_int_equal(queue_pair_of("0/a", 0)->attr.ah_attr.dlid, 902);
    assert_int_equal(queue_pair_of("0/a", 0)->attr.ah_attr.grh.sgid_index, 1);
    NODE_UNTIL(c->events[FABRIC_PACKET]);
}

TEST(ends_that_cannot_talk_say_so)
{
    struct client *a = only_client(ROCE ROCE_NIC("b", "gid.2 = none\ngid.3 = 2001:db8::2"));
    assert_null(node_connect(a, node_client(1, "b")));
    assert_says(why.text, "from 10.100.0.1 to 2001:db8::2: one is IPv4");
    emu_set("0/a", "fail.rtr=ENETUNREACH");
    assert_null(node_connect(a, a));
    assert_says(why.text, "no route");
}

TEST(different_partitions_are_named)
{
    struct client *a = only_client(IB_NIC("a", "pkeys = 0x8012") IB_NIC("b", "pkeys = 0x8013"));
    assert_null(node_connect(a, node_client(1, "b")));
    assert_says(why.text, "partition 0x8012 and the peer in 0x8013");
}

TEST(links_to_a_dead_neighbour_share_one_wait)
{
    enum {
        LINKS = 20
    };
    struct client *a = only_client(ROCE ROCE_NIC("dead", "") ROCE_NIC("c", ""));
    struct client *dead = node_client(1, "dead");
    must(node_link(dead, FABRIC_TARGET, -1), &why);
    for (int i = 0; i < LINKS; i++)
        must(node_link(a, FABRIC_WRITER, -1), &why);
    emu_set("0/dead", "lose=forever");
    emu_set("0/a", "zero_counters");
    for (int i = 0; i < LINKS; i++)
        assert_true(ops->link_connect(a->links[i], &dead->addresses[0], &why));
    NODE_UNTIL(a->events[FABRIC_SETTLED] == 2 * LINKS);
    assert_says(why.text, "a link is down");
    assert_int_equal(emu_commands("0/a", "modify_qp", "*"), 1);
}

static struct ibv_ah_attr route_with_class(struct client *client, int traffic_class)
{
    must(node_link(client, FABRIC_WRITER, traffic_class), &why);
    must(node_link(client, FABRIC_TARGET, traffic_class), &why);
    assert_true(
        node_join(client, client->link_count - 2, &client->addresses[client->link_count - 1]));
    return newest_writer()->attr.ah_attr;
}

TEST(a_communicator_sets_the_traffic_class_on_roce)
{
    options.traffic_class = 106;
    options.service_level = 3;
    struct client *client = only_client(ROCE);
    assert_int_equal(route_with_class(client, -1).grh.traffic_class, 106);
    assert_int_equal(route_with_class(client, 160).grh.traffic_class, 160);
    assert_int_equal(route_with_class(client, 160).sl, 3);
}

TEST(a_communicator_sets_the_service_level_on_infiniband)
{
    options.service_level = 3;
    struct client *client = only_client(IB);
    assert_int_equal(route_with_class(client, -1).sl, 3);
    assert_int_equal(route_with_class(client, 5).sl, 5);
    assert_null(node_link(client, FABRIC_WRITER, 16));
    assert_says(why.text, "0 to 15");
}

TEST(ece_is_what_both_nics_have)
{
    options.ece = true;
    struct client *a = only_client(IB_NIC("a", "ece = 0x30000006") IB_NIC("b", "ece = 0x30000003")
                                       IB_NIC("old", "ece = off") IB_NIC("x", "ece_vendor = 7"));
    must(node_connect(a, node_client(1, "b")), &why);
    assert_true(queue_pair_of("0/a", 0)->ece_set && queue_pair_of("0/b", 0)->ece_set);
    assert_int_equal(queue_pair_of("0/a", 0)->ece.options, 0x30000002);
    assert_int_equal(queue_pair_of("0/b", 0)->ece.options, 0x30000002);
    emu_set("*", "zero_counters");
    for (unsigned nic = 2; nic < 4; nic++) {
        struct client *other = node_client(nic, "other");
        must(node_connect(a, other), &why);
        must(node_connect(other, a), &why);
    }
    assert_int_equal(emu_commands("*", "set_ece", "*"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        emulated_test(a_gid_is_followed_to_its_new_slot),
        emulated_test(a_port_that_starts_down_takes_the_best_address_that_comes),
        emulated_test(a_port_that_starts_without_a_subnet_manager_finds_its_partition),
        emulated_test(the_ports_of_a_device_share_it_and_change_apart),
        emulated_test(a_port_that_comes_up_at_xdr_has_its_true_speed),
        emulated_test(each_link_takes_the_smaller_mtu),
        emulated_test(a_partition_key_is_found_by_value),
        emulated_test(another_infiniband_subnet_is_reached_by_its_flid),
        emulated_test(ends_that_cannot_talk_say_so),
        emulated_test(different_partitions_are_named),
        emulated_test(links_to_a_dead_neighbour_share_one_wait),
        emulated_test(a_communicator_sets_the_traffic_class_on_roce),
        emulated_test(a_communicator_sets_the_service_level_on_infiniband),
        emulated_test(ece_is_what_both_nics_have),
    };
    return cmocka_run_group_tests_name("verbs ports", tests, NULL, NULL);
}
