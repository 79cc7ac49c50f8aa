/* What a test can do to the emulated NIC. Times are checked only from below. */
#include <errno.h>
#include <sys/prctl.h>

#include "common/clock.h"
#include "tests/nic/checks/ends.h"

int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed);

static struct ibv_port_attr port_of(const struct end *end)
{
    struct ibv_port_attr port;
    CHECK(ibv_query_port(end->context, 1, &port) == 0);
    return port;
}

TEST(retries_expire_at_the_true_timeout)
{
    ends_open("ib", NULL);
    a.attr.timeout = 12;
    ends_connect();
    emu_set(B, "lose=forever");
    uint64_t start = clock_now();
    assert_int_equal(write_some(8), IBV_WC_RETRY_EXC_ERR);
    CHECK(clock_now() - start >= 3 * (UINT64_C(4096) << 12) && !b.memory[0]);
    CHECK(emu_count(A, "timeouts") == 3 && emu_count(A, "retries_exceeded") == 1);
}

TEST(a_lost_packet_is_sent_again_and_a_held_one_passes)
{
    ends_open("ib", NULL);
    a.attr.timeout = 16;
    a.attr.retry_cnt = 7;
    ends_connect();
    emu_set(A, "lose=forever");
    CHECK(!post(&a, plan(&a, IBV_WR_RDMA_WRITE, 8)));
    AWAIT(emu_count(A, "timeouts"));
    emu_set(A, "lose=0");
    CHECK(!await_completion(&a).status && b.memory[0] && emu_count(A, "timeouts") >= 2);

    uint64_t start = clock_now();
    emu_set(A, "zero_counters hold=30ms");
    CHECK(!write_some(8) && clock_now() - start >= 30 * MILLISECOND && !emu_count(A, "timeouts"));
}

TEST(a_stray_packet_lands_after_its_queue_pair_has_failed)
{
    ends_start();
    memset(a.memory, 1, BYTES);
    emu_set(A, "stray=200ms hold=forever");
    assert_int_equal(write_some(BYTES), IBV_WC_RETRY_EXC_ERR);
    AWAIT(*(volatile uint8_t *)b.memory);
    CHECK(!b.memory[BYTES - 1]);
}

TEST(a_write_can_land_and_still_fail)
{
    ends_start();
    emu_set(A, "lose_incoming=forever");
    CHECK(write_some(8) == IBV_WC_RETRY_EXC_ERR && b.memory[0] && emu_count(A, "writes") == 1);
}

TEST(a_port_reports_its_changes)
{
    ends_start();
    emu_set(B, "state=down");
    assert_int_equal(await_event(&b, IBV_EVENT_PORT_ERR).element.port_num, 1);
    CHECK(port_of(&b).state == IBV_PORT_DOWN && write_some(8) == IBV_WC_RETRY_EXC_ERR);
    emu_set(B, "subnet=3 lid=77 pkeys=0x8005 state=active mtu=1024 speed=800");
    await_event(&b, IBV_EVENT_GID_CHANGE);
    await_event(&b, IBV_EVENT_LID_CHANGE);
    await_event(&b, IBV_EVENT_PKEY_CHANGE);
    await_event(&b, IBV_EVENT_PORT_ACTIVE);
    struct ibv_port_attr port = port_of(&b);
    CHECK(port.lid == 77 && port.active_mtu == IBV_MTU_1024 && port.active_speed == 128);
    uint64_t speed;
    CHECK(!ibv_query_port_speed(b.context, 1, &speed) && speed == 8000);
    CHECK(ibv_get_pkey_index(b.context, 1, htobe16(0x8005)) == 0);
    CHECK(!is_readable(a.context->async_fd));
}

TEST(a_gid_that_goes_takes_its_connections)
{
    struct ibv_gid_entry entries[8];
    ends_open("roce", NULL);
    ends_connect();
    emu_set(A, "gid.3=none gid.7=2001:db8::1");
    assert_int_equal(ibv_query_gid_table(a.context, entries, COUNT(entries), 0), 4);
    CHECK(entries[3].gid_index == 7 && entries[3].gid_type == IBV_GID_TYPE_ROCE_V2);
    assert_int_equal(write_some(8), IBV_WC_RETRY_EXC_ERR);
}

TEST(a_dead_neighbour_takes_the_arp_wait)
{
    ends_open("roce", "--set arp_wait=50ms");
    emu_set(B, "state=down");
    CHECK(!end_move(&a, IBV_QPS_INIT, TO_INIT));
    uint64_t start = clock_now();
    assert_int_equal(end_move(&a, IBV_QPS_RTR, TO_RTR), ETIMEDOUT);
    CHECK(clock_now() - start >= 50 * MILLISECOND);
    emu_set(B, "state=active");
    CHECK(!end_move(&a, IBV_QPS_RTR, TO_RTR));
}

TEST(commands_are_slow_and_counted_by_thread)
{
    char name[16];
    ends_open("ib", NULL);
    emu_set(A, "command_delay=10ms");
    CHECK(!prctl(PR_GET_NAME, name) && !prctl(PR_SET_NAME, "worker-3"));
    uint64_t start = clock_now();
    end_connect(&a);
    CHECK(clock_now() - start >= 30 * MILLISECOND && !prctl(PR_SET_NAME, name));
    CHECK(emu_commands(A, "modify_qp", "worker-*") == 3 && emu_commands("*", "*", "worker-3") == 3);
    assert_int_equal(emu_commands("*", "create_qp", "*"), 2);
}

TEST(a_reset_kills_contexts_but_not_the_device)
{
    ends_start();
    CHECK(!post_receive(&a, 0, 0));
    emu_set(A, "reset");
    await_event(&a, IBV_EVENT_DEVICE_FATAL);
    CHECK(await_completion(&a).status == IBV_WC_WR_FLUSH_ERR && !ibv_alloc_pd(a.context));
    CHECK(write_some(8) == IBV_WC_WR_FLUSH_ERR);
    CHECK(carry_out(&b, plan(&b, IBV_WR_RDMA_WRITE, 8)) == IBV_WC_RETRY_EXC_ERR);
    end_close(&a);
    end_open(&a, 0);
    ends_renew();
    ends_connect();
    CHECK(!write_some(8));
}

TEST(queues_break_and_take_their_queue_pairs)
{
    ends_start();
    emu_set(B, "break_srqs");
    CHECK(await_event(&b, IBV_EVENT_SRQ_ERR).element.srq == b.srq);
    CHECK(await_event(&b, IBV_EVENT_QP_FATAL).element.qp == b.qp);
    CHECK(write_some(8) == IBV_WC_RETRY_EXC_ERR);
    emu_set(A, "break_cqs");
    CHECK(await_event(&a, IBV_EVENT_CQ_ERR).element.cq == a.cq);
}

TEST(ece_keeps_the_common_options_and_comes_before_rtr)
{
    struct ibv_ece ece = {0};
    struct emu_qp qp;
    ends_open("ib", "--set 0/*,ece=0x6 --set 1/*,ece=0x3");
    CHECK(!ibv_query_ece(a.qp, &ece) && !ibv_set_ece(b.qp, &ece) && ece.options == 2);
    CHECK(emu_qps(B, &qp, 1) == 1 && qp.ece_set && qp.ece.vendor_id == 0x15b3);
    assert_int_equal(ibv_set_ece(a.qp, &(struct ibv_ece){.vendor_id = 1}), EINVAL);
    ends_connect();
    assert_int_equal(ibv_set_ece(a.qp, &ece), EINVAL);
    expect_violation("before RTR");
    emu_set(A, "ece=off");
    assert_int_equal(ibv_query_ece(a.qp, &ece), EOPNOTSUPP);
}

TEST(limits_and_errors_can_be_set)
{
    ends_start();
    struct ibv_qp_init_attr wanted = {
        .send_cq = a.cq, .recv_cq = a.cq, .cap.max_inline_data = 33, .qp_type = IBV_QPT_RC};
    emu_set(A, "max_pd=1 max_cqe=7 max_srq_wr=3 max_inline=32 fail.open_device=EACCES");
    CHECK(!ibv_alloc_pd(a.context) && errno == ENOMEM);
    CHECK(!ibv_create_cq(a.context, 8, NULL, NULL, 0) && errno == EINVAL);
    CHECK(!ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr.max_wr = 4}) && errno == EINVAL);
    CHECK(!ibv_create_qp(a.pd, &wanted) && errno == EINVAL);
    CHECK(!open_nic(0, "mlx5_0") && errno == EACCES);
    emu_set(A, "max_inline=33 max_qp=1 fail.reg_mr=EPERM fail_request=2:%d", IBV_WC_LOC_PROT_ERR);
    CHECK(!ibv_create_qp(a.pd, &wanted) && errno == ENOMEM);
    CHECK(!ibv_reg_mr(a.pd, a.memory, 8, 0) && errno == EPERM);
    CHECK(!write_some(8));
    assert_int_equal(write_some(8), IBV_WC_LOC_PROT_ERR);
}

TEST(hollow_writes_take_time_and_move_nothing)
{
    ends_start();
    emu_set(A, "hollow=4096 hollow_rate=1");
    uint64_t start = clock_now();
    CHECK(!write_some(BYTES) && clock_now() - start >= BYTES && !b.memory[0]);
    CHECK(!write_some(4095) && b.memory[0] && emu_count(A, "write_bytes") == BYTES + 4095);

    emu_set(A, "latency=10ms");
    start = clock_now();
    CHECK(!write_some(8) && clock_now() - start >= 10 * MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        nic_test(retries_expire_at_the_true_timeout),
        nic_test(a_lost_packet_is_sent_again_and_a_held_one_passes),
        nic_test(a_stray_packet_lands_after_its_queue_pair_has_failed),
        nic_test(a_write_can_land_and_still_fail),
        nic_test(a_port_reports_its_changes),
        nic_test(a_gid_that_goes_takes_its_connections),
        nic_test(a_dead_neighbour_takes_the_arp_wait),
        nic_test(commands_are_slow_and_counted_by_thread),
        nic_test(a_reset_kills_contexts_but_not_the_device),
        nic_test(queues_break_and_take_their_queue_pairs),
        nic_test(ece_keeps_the_common_options_and_comes_before_rtr),
        nic_test(limits_and_errors_can_be_set),
        nic_test(hollow_writes_take_time_and_move_nothing),
    };
    return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
