/* The verbs back end against a fake libibverbs: what Soft-RoCE cannot show. */
#include <errno.h>
#include <sys/resource.h>

#include "tests/fabric/fake_verbs.h"
#include "tests/fabric/node.h"

static int set_up(void **state)
{
    fake_verbs_reset();
    return node_set_up(state);
}

static int tear_down(void **state)
{
    int status = node_tear_down(state);
    assert_int_equal(verbs.qp_count + verbs.pd_count + verbs.others, 0);
    return status;
}

static struct client *only_client(const char *address)
{
    fake_verbs_add("mlx5_0", 1, address);
    node_discover();
    return node_client(0, "pid 7");
}

/* The writer's end of the newest connection. */
static struct fake_verbs_qp *newest_writer(void)
{
    return &verbs.qps[verbs.qps_made - 2];
}

TEST(a_gid_is_followed_to_its_new_slot)
{
    struct client *client = only_client("::ffff:192.0.2.5");
    struct fake_verbs_port *port = &verbs.devices[0].ports[1];
    struct nic_info *info = &found.nics[0].info;
    struct fabric_address address;

    port->attributes.state = IBV_PORT_DOWN;
    port->gids[3] = (struct ibv_gid_entry){0};
    fake_verbs_event(0, IBV_EVENT_PORT_ERR, 1);
    assert_false(node_refresh(0) || info->up);

    port->attributes.state = IBV_PORT_ACTIVE;
    fake_verbs_set_gid(port, 1, "fe80::1");
    fake_verbs_set_gid(port, 3, "::ffff:192.0.2.99");
    fake_verbs_event(0, IBV_EVENT_PORT_ACTIVE, 1);
    assert_false(node_refresh(0) || info->up);
    assert_null(node_link(client, FABRIC_WRITER, -1, &address));
    assert_says(why.text, "lost its address");

    fake_verbs_set_gid(port, 5, "::ffff:192.0.2.5");
    assert_true(node_refresh(0) && info->up);
    assert_int_equal(info->gid_index, 5);
    assert_false(node_refresh(0));
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->rtr.ah_attr.grh.sgid_index, 5);
}

TEST(a_port_that_starts_down_takes_the_best_address_that_comes)
{
    struct fake_verbs_port *port = fake_verbs_add("mlx5_0", 1, "::");
    port->attributes.state = IBV_PORT_DOWN;
    fake_file("1: DOWN", "class/infiniband/mlx5_0/ports/1/state");
    node_discover();
    struct client *client = node_client(0, "pid 7");
    struct nic_info *info = &found.nics[0].info;
    assert_false(node_refresh(0) || info->up);
    assert_says(found.nics[0].unusable.text, "the port is down");

    static const char *const arrivals[] = {"fe80::1", "2001:db8::5", "::ffff:192.0.2.5"};
    port->attributes.state = IBV_PORT_ACTIVE;
    fake_interface("eth7", "up", "192.0.2.5/24");
    for (unsigned slot = 0; slot < COUNT_OF(arrivals); slot++) {
        fake_verbs_set_gid(port, slot + 4, arrivals[slot]);
        fake_verbs_event(0, IBV_EVENT_GID_CHANGE, 1);
        assert_true(node_refresh(0) && info->up);
        assert_int_equal(info->gid_index, slot + 4);
    }
    assert_int_equal(info->subnet.bits, 120);

    /* Once in use, it keeps its address. */
    must(node_connect(client, client), &why);
    fake_verbs_set_gid(port, 0, "::ffff:192.0.2.6");
    fake_verbs_event(0, IBV_EVENT_GID_CHANGE, 1);
    assert_false(node_refresh(0));
    assert_int_equal(newest_writer()->rtr.ah_attr.grh.sgid_index, 6);
}

TEST(a_port_that_starts_without_a_subnet_manager_finds_its_partition)
{
    struct fake_verbs_port *port = fake_verbs_add("mlx5_0", 1, NULL);
    port->attributes.state = IBV_PORT_INIT;
    fake_file("2: INIT", "class/infiniband/mlx5_0/ports/1/state");
    options.pkey = 0x12;
    node_discover();
    struct client *client = node_client(0, "pid 7");
    port->attributes.state = IBV_PORT_ACTIVE;
    port->pkeys[2] = 0x8012;
    assert_true(node_refresh(0) && found.nics[0].info.up);
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->init.pkey_index, 2);
}

TEST(an_event_reaches_its_own_port_whoever_reads_it)
{
    fake_verbs_add("mlx4_0", 1, "::ffff:192.0.2.1");
    struct fake_verbs_port *second = fake_verbs_add("mlx4_0", 2, "::ffff:192.0.2.2");
    node_discover();
    assert_int_equal(verbs.devices[0].opens, 1);
    assert_int_equal(found.nics[0].fabric->event_fd, found.nics[1].fabric->event_fd);

    second->gids[3] = (struct ibv_gid_entry){0};
    fake_verbs_set_gid(second, 6, "::ffff:192.0.2.2");
    second->attributes.active_width = 1;
    fake_verbs_event(0, IBV_EVENT_GID_CHANGE, 2);
    assert_false(node_refresh(0));
    assert_true(node_refresh(1));
    assert_int_equal(found.nics[0].info.gid_index, 3);
    assert_int_equal(found.nics[0].info.speed_mbps, 100000);
    assert_int_equal(found.nics[1].info.gid_index, 6);
    assert_int_equal(found.nics[1].info.speed_mbps, 25000);

    fake_verbs_event(0, IBV_EVENT_DEVICE_FATAL, 0);
    node_refresh(1);
    node_refresh(0);
    assert_false(found.nics[0].info.up || found.nics[1].info.up);
}

TEST(each_link_takes_the_smaller_mtu)
{
    fake_verbs_add("a", 1, "::ffff:192.0.2.1");
    fake_verbs_add("b", 1, "::ffff:192.0.2.2")->attributes.active_mtu = IBV_MTU_1024;
    fake_verbs_add("c", 1, "::ffff:192.0.2.3");
    node_discover();
    struct client *a = node_client(0, "a");
    must(node_connect(a, node_client(1, "b")), &why);
    must(node_connect(a, node_client(2, "c")), &why);
    for (int i = 0; i < 4; i++)
        assert_int_equal(verbs.qps[i].rtr.path_mtu, i < 2 ? IBV_MTU_1024 : IBV_MTU_4096);
    assert_int_equal(verbs.qps[0].rtr.rq_psn, verbs.qps[1].rts.sq_psn);
    assert_int_equal(verbs.qps[0].rtr.dest_qp_num, verbs.qps[1].qp.qp_num);
    assert_int_equal(verbs.qps[0].rts.retry_cnt, 6);
    assert_int_equal(verbs.qps[0].rts.timeout, 14);
    assert_int_equal(verbs.qps[0].init.qp_access_flags, 0);
}

TEST(a_partition_key_is_found_by_value)
{
    fake_file("0x7fff", "class/infiniband/mlx5_0/ports/1/pkeys/0");
    fake_file("0x8012", "class/infiniband/mlx5_0/ports/1/pkeys/1");
    options.pkey = 0x12;
    struct client *client = only_client(NULL);
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->init.pkey_index, 1);
    assert_int_equal(newest_writer()->rtr.ah_attr.dlid, 11);
    assert_false(newest_writer()->rtr.ah_attr.is_global);

    verbs.devices[0].ports[1].pkeys[2] = 0x8012;
    fake_verbs_event(0, IBV_EVENT_PKEY_CHANGE, 1);
    assert_true(node_refresh(0));
    must(node_connect(client, client), &why);
    assert_int_equal(newest_writer()->init.pkey_index, 2);
}

TEST(ends_that_cannot_talk_say_so_at_once)
{
    fake_verbs_add("a", 1, "::ffff:192.0.2.1");
    fake_verbs_add("b", 1, "2001:db8::2");
    node_discover();
    struct client *a = node_client(0, "a");
    assert_null(node_connect(a, node_client(1, "b")));
    assert_says(why.text, "from 2001:db8::2 to 192.0.2.1: one is IPv4");
    verbs.connect_error = ENETUNREACH;
    assert_null(node_connect(a, a));
    assert_says(why.text, "no route");
}

TEST(different_partitions_are_named)
{
    fake_verbs_add("a", 1, NULL);
    fake_verbs_add("b", 1, NULL);
    fake_file("0x8012", "class/infiniband/a/ports/1/pkeys/0");
    fake_file("0x8013", "class/infiniband/b/ports/1/pkeys/0");
    node_discover();
    struct client *a = node_client(0, "a");
    assert_null(node_connect(a, node_client(1, "b")));
    assert_says(why.text, "partition 0x8013 and the peer in 0x8012");
}

static struct ibv_ah_attr route_with_class(struct client *client, int traffic_class)
{
    struct fabric_address from, to;
    struct fabric_link *link = must(node_link(client, FABRIC_WRITER, traffic_class, &from), &why);
    must(node_link(client, FABRIC_TARGET, traffic_class, &to), &why);
    assert_true(ops->link_connect(link, &to, &why));
    return newest_writer()->rtr.ah_attr;
}

TEST(a_communicator_sets_the_traffic_class_on_roce)
{
    options.traffic_class = 106;
    options.service_level = 3;
    struct client *client = only_client("::ffff:192.0.2.1");
    assert_int_equal(route_with_class(client, -1).grh.traffic_class, 106);
    assert_int_equal(route_with_class(client, 160).grh.traffic_class, 160);
    assert_int_equal(route_with_class(client, 160).sl, 3);
}

TEST(a_communicator_sets_the_service_level_on_infiniband)
{
    options.service_level = 3;
    struct client *client = only_client(NULL);
    struct fabric_address address;
    assert_int_equal(route_with_class(client, -1).sl, 3);
    assert_int_equal(route_with_class(client, 5).sl, 5);
    assert_null(node_link(client, FABRIC_WRITER, 16, &address));
    assert_says(why.text, "0 to 15");
}

TEST(a_dmabuf_is_registered_at_its_offset_and_written_by_its_address)
{
    struct client *client = only_client(NULL);
    assert_true(node_register(client, &dmabuf_memory));
    assert_int_equal(verbs.registered.fd, 42);
    assert_int_equal(verbs.registered.offset, dmabuf_memory.dmabuf_offset);
    assert_int_equal(verbs.registered.length, dmabuf_memory.length);
    assert_ptr_equal(verbs.registered.iova, dmabuf_memory.address);
    assert_ptr_equal(client->mr->remote_base, dmabuf_memory.address);
    assert_int_equal(client->mr->key, 0x222);

    node_write(client, must(node_connect(client, client), &why), 4096);
    struct fake_verbs_qp *qp = newest_writer();
    assert_int_equal(ops->flush(client->links[1], client->mr, 256, NULL), FABRIC_POSTED);
    node_poll(client);
    assert_int_equal(qp->pieces[0].addr, client->mr->remote_base + 4096);
    assert_int_equal(qp->pieces[0].lkey, 0x111);
    assert_int_equal(qp->sent[0].imm_data, htobe32(0x01020304));

    struct fake_verbs_qp *loopback = &verbs.qps[verbs.qps_made - 1];
    assert_int_equal(loopback->rtr.dest_qp_num, loopback->qp.qp_num);
    assert_int_equal(loopback->sent[0].opcode, IBV_WR_RDMA_READ);
    assert_int_equal(loopback->sent[0].wr.rdma.remote_addr, client->mr->remote_base + 256);
    fake_verbs_complete(loopback, 0, IBV_WC_REM_ACCESS_ERR);
    node_poll(client);
    assert_int_equal(client->failed, 1);
    assert_int_equal(client->events[FABRIC_BROKEN], 1);
}

TEST(ordering_is_relaxed_only_if_node_and_job_allow_it)
{
    fake_verbs_add("mlx5_0", 1, NULL);
    for (int allowed = 0; allowed < 4; allowed++) {
        struct fabric_memory memory = host_memory;
        options.relaxed_ordering = allowed & 1;
        memory.relaxed_ordering = allowed & 2;
        node_discover();
        assert_true(node_register(node_client(0, "pid 7"), &memory));
        assert_int_equal(!!(verbs.registered.access & IBV_ACCESS_RELAXED_ORDERING), allowed == 3);
    }
}

TEST(failed_registrations_say_what_is_missing)
{
    struct client *client = only_client(NULL);
    verbs.registration_error = EOPNOTSUPP;
    assert_false(node_register(client, &dmabuf_memory));
    assert_says(why.text, "no dma-buf support");

    verbs.registration_error = EFAULT;
    assert_false(node_register(client, &(struct fabric_memory){.kind = FABRIC_MEMORY_CUDA}));
    assert_says(why.text, "peer-memory");

    struct rlimit before;
    getrlimit(RLIMIT_MEMLOCK, &before);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, before.rlim_max}), 0);
    verbs.registration_error = ENOMEM;
    assert_false(node_register(client, &host_memory));
    setrlimit(RLIMIT_MEMLOCK, &before);
    assert_says(why.text, "67108864 bytes of host memory");
    assert_says(why.text, "limit is 65536 bytes");
}

TEST(a_batch_rings_once_and_signals_only_its_last)
{
    struct client *client = only_client(NULL);
    struct fabric_link *link = must(node_connect(client, client), &why);
    struct fake_verbs_qp *qp = newest_writer();
    char packet[200] = {0};
    node_register(client, &host_memory);
    ops->send(link, packet, 96);
    ops->send(link, packet, sizeof packet);
    for (int i = 0; i < 8; i++)
        node_write(client, link, 0);
    node_poll(client);
    assert_int_equal(qp->doorbells, 1);
    for (unsigned i = 0; i < 10; i++)
        assert_int_equal(qp->sent[i].send_flags, i == 0   ? IBV_SEND_INLINE
                                                 : i == 9 ? IBV_SEND_SIGNALED
                                                          : 0);
    fake_verbs_complete(qp, 9, IBV_WC_SUCCESS);
    node_poll(client);
    assert_int_equal(client->events[FABRIC_DONE], 8);
}

/* Of 32 writes the tenth fails, and the rest are flushed. */
static struct client *fail_writes(const struct fabric_memory *memory, enum ibv_wc_status status)
{
    struct client *client = node_client(0, "pid 7");
    struct fabric_link *link = must(node_connect(client, client), &why);
    node_register(client, memory);
    for (int i = 0; i < 32; i++)
        node_write(client, link, 0);
    node_poll(client);
    for (unsigned i = 9; i < 32; i++)
        fake_verbs_complete(newest_writer(), i, i == 9 ? status : IBV_WC_WR_FLUSH_ERR);
    node_poll(client);
    assert_int_equal(client->events[FABRIC_DONE], 32);
    assert_int_equal(client->failed, 23);
    assert_int_equal(client->events[FABRIC_BROKEN], 1);
    assert_int_equal(client->events[FABRIC_LANDED], 0);
    assert_null(strstr(client->error.text, "32767"));
    return client;
}

TEST(the_first_error_is_reported_once_with_its_likely_cause)
{
    only_client("::ffff:192.0.2.5");
    struct client *client = fail_writes(&host_memory, IBV_WC_RETRY_EXC_ERR);
    assert_true(client->unreachable);
    assert_says(client->error.text, "mlx5_0: a write to 192.0.2.5 failed with status 12");

    client = fail_writes(&dmabuf_memory, IBV_WC_LOC_PROT_ERR);
    assert_false(client->unreachable);
    assert_says(client->error.text, "status 4 (local protection error), vendor code 81: PCIe ACS");
    assert_null(strstr(fail_writes(&host_memory, IBV_WC_LOC_PROT_ERR)->error.text, "ACS"));
}

TEST(the_completion_queue_is_never_promised_more_than_it_holds)
{
    verbs.cq_size = 400;
    struct client *client = only_client(NULL);
    node_register(client, &host_memory);
    unsigned posted = 0;
    for (int i = 0; i < 4; i++) {
        struct fabric_link *link = must(node_connect(client, client), &why);
        while (node_write(client, link, 0) == FABRIC_POSTED)
            posted++;
    }
    assert_in_range(posted, 65, 400 - 256);
    assert_null(ops->endpoint_open(client->queue, client->domain, &why));
    assert_says(why.text, "completion queue");
}

TEST(resources_that_run_out_name_their_holders)
{
    verbs.qp_limit = 8;
    verbs.pd_limit = 2;
    struct client *modest = only_client(NULL), *greedy = node_client(0, "pid 8");
    struct fabric_address address;
    must(node_connect(modest, modest), &why);
    while (node_link(greedy, FABRIC_WRITER, -1, &address))
        continue;
    assert_says(why.text, "cannot create a queue pair");
    assert_says(why.text, "ferryd: 8, 6 for pid 8, 2 for pid 7");
    assert_null(ops->domain_open(modest->fabric, "pid 9", &why));
    assert_says(why.text, "protection domain");

    while (greedy->link_count)
        ops->link_close(greedy->links[--greedy->link_count], false);
    must(node_connect(modest, modest), &why);
}

#define verbs_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        verbs_test(a_gid_is_followed_to_its_new_slot),
        verbs_test(a_port_that_starts_down_takes_the_best_address_that_comes),
        verbs_test(a_port_that_starts_without_a_subnet_manager_finds_its_partition),
        verbs_test(an_event_reaches_its_own_port_whoever_reads_it),
        verbs_test(each_link_takes_the_smaller_mtu),
        verbs_test(a_partition_key_is_found_by_value),
        verbs_test(ends_that_cannot_talk_say_so_at_once),
        verbs_test(different_partitions_are_named),
        verbs_test(a_communicator_sets_the_traffic_class_on_roce),
        verbs_test(a_communicator_sets_the_service_level_on_infiniband),
        verbs_test(a_dmabuf_is_registered_at_its_offset_and_written_by_its_address),
        verbs_test(ordering_is_relaxed_only_if_node_and_job_allow_it),
        verbs_test(failed_registrations_say_what_is_missing),
        verbs_test(a_batch_rings_once_and_signals_only_its_last),
        verbs_test(the_first_error_is_reported_once_with_its_likely_cause),
        verbs_test(the_completion_queue_is_never_promised_more_than_it_holds),
        verbs_test(resources_that_run_out_name_their_holders),
    };
    return cmocka_run_group_tests_name("verbs", tests, NULL, NULL);
}
