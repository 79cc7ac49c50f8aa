/* What the emulated NIC does with requests, right and wrong. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/harness/child.h"
#include "tests/nic/checks/ends.h"

static void carry_each_operation(const char *machine, const char *options)
{
    ends_open(machine, options);
    ends_connect();
    assert_int_equal(write_some(BYTES - 3), IBV_WC_SUCCESS);
    CHECK(memcmp(a.memory, b.memory, BYTES - 3) == 0 && !b.memory[BYTES - 3]);
    memset(a.memory, 0, BYTES);
    assert_int_equal(carry_out(&a, plan(&a, IBV_WR_RDMA_READ, BYTES)), IBV_WC_SUCCESS);
    CHECK(a.memory[BYTES - 4] && memcmp(a.memory, b.memory, BYTES) == 0);

    /* Empty, with no key, into a receive with no buffer. */
    struct ibv_send_wr request = plan(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 0);
    request.wr.rdma.rkey = 0;
    request.imm_data = 77;
    CHECK(!post_receive(&b, 5, 0) && !carry_out(&a, request));
    struct ibv_wc wc = await_completion(&b);
    CHECK(wc.wr_id == 5 && wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.imm_data == 77 &&
          wc.qp_num == b.qp->qp_num);

    struct ibv_sge pieces[] = {{(uintptr_t)b.memory + 9, 3, b.mr->lkey},
                               {(uintptr_t)b.memory, 2, b.mr->lkey}};
    request = plan(&b, IBV_WR_SEND, 0);
    request.sg_list = pieces;
    request.num_sge = 2;
    CHECK(!post_receive(&a, 6, 100) && !carry_out(&b, request));
    wc = await_completion(&a);
    CHECK(wc.wr_id == 6 && wc.opcode == IBV_WC_RECV && wc.byte_len == 5);
    assert_memory_equal(a.memory, ((uint8_t[]){10, 11, 12, 1, 2, 6}), 6);
}

TEST(each_operation_on_infiniband)
{
    carry_each_operation("ib", NULL);
}

TEST(each_operation_on_roce_with_polling_nics)
{
    carry_each_operation("roce", "--poll");
}

TEST(each_operation_when_shuffled)
{
    carry_each_operation("ib", "--set shuffle=on");
}

TEST(a_shuffled_write_ends_before_it_begins)
{
    ends_start();
    emu_set(B, "shuffle=on");
    /* With no receive, the last step waits. */
    CHECK(!post(&a, plan(&a, IBV_WR_RDMA_WRITE_WITH_IMM, BYTES)));
    AWAIT(emu_count(A, "rnr_waits"));
    CHECK(b.memory[BYTES - 1] && !b.memory[0]);
}

TEST(counters_tell_requests_from_doorbells)
{
    struct emu_qp qp;
    ends_start();
    struct ibv_send_wr first = plan(&a, IBV_WR_RDMA_WRITE, 100), second = first;
    first.send_flags = 0;
    first.next = &second;
    second.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    CHECK(!post_receive(&b, 0, 0) && !carry_out(&a, first));
    CHECK(emu_qps(A, &qp, 1) == 1 && qp.recent_count == 2 && qp.attr.retry_cnt == 2);
    CHECK(!qp.recent[0].send_flags && qp.recent[1].rkey == b.mr->rkey);
    ends_renew();
    CHECK(emu_count(A, "send_requests") == 2 && emu_count(A, "doorbells") == 1);
    CHECK(emu_count(A, "write_bytes") == 100 &&
          emu_count("*", "write_with_immediate_bytes") == 100);
    CHECK(emu_count(B, "receives_posted") == 1 && emu_count("*", "completions") == 2);
    emu_set("*", "zero_counters");
    CHECK(!emu_count(B, "receives_posted") && !emu_commands("*", "*", "*"));
}

TEST(transitions_masks_and_ranges_are_checked)
{
    ends_open("roce", NULL);
    assert_int_equal(post_receive(&a, 0, 0), EINVAL);
    expect_violation("RESET");
    assert_int_equal(end_move(&a, IBV_QPS_RTR, TO_RTR), EINVAL);
    expect_violation("from RESET to RTR");
    assert_int_equal(end_move(&a, IBV_QPS_INIT, TO_INIT & ~IBV_QP_PORT), EINVAL);
    expect_violation("0x20 is missing");
    assert_int_equal(end_move(&a, IBV_QPS_INIT, TO_INIT | IBV_QP_QKEY), EINVAL);
    expect_violation("0x40 surplus");
    CHECK(!end_move(&a, IBV_QPS_INIT, TO_INIT));
    a.attr.ah_attr.is_global = 0;
    assert_int_equal(end_move(&a, IBV_QPS_RTR, TO_RTR), EINVAL);
    expect_violation("is_global");
    assert_int_equal(post(&a, plan(&a, IBV_WR_SEND, 0)), EINVAL);
    expect_violation("not ready to send");
}

TEST(what_is_in_use_cannot_be_destroyed)
{
    ends_start();
    CHECK(ibv_dealloc_pd(b.pd) == EBUSY && ibv_destroy_cq(b.cq) == EBUSY &&
          ibv_destroy_srq(b.srq) == EBUSY && ibv_destroy_comp_channel(b.channel) == EBUSY);
    assert_int_equal(emu_count(B, "violations"), 4);
    expect_violation("destroy_srq");
}

TEST(registrations_are_checked)
{
    ends_start();
    CHECK(!ibv_reg_mr(a.pd, a.memory, BYTES, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    expect_violation("local write");
    CHECK(!ibv_reg_mr_iova2(a.pd, a.memory, BYTES, 0x1008, ALL_ACCESS) && errno == EINVAL);
    expect_violation("within a page");
    CHECK(!mprotect(a.memory, 4096, PROT_NONE));
    CHECK(!ibv_reg_mr(a.pd, a.memory, 4096, ALL_ACCESS) && errno == EFAULT);
    CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, 0, 0, -1, 0) && errno == EBADF);
}

static void expect_failure(struct ibv_send_wr request, enum ibv_wc_status status)
{
    assert_int_equal(carry_out(&a, request), status);
    assert_int_equal(write_some(8), IBV_WC_WR_FLUSH_ERR);
    ends_renew();
    ends_connect();
}

TEST(keys_ranges_domains_and_rights_are_checked)
{
    ends_start();
    struct ibv_send_wr request = plan(&a, IBV_WR_RDMA_WRITE, 8);
    request.sg_list->lkey = a.mr->rkey;
    expect_failure(request, IBV_WC_LOC_PROT_ERR);
    request = plan(&a, IBV_WR_RDMA_WRITE, 8);
    request.wr.rdma.remote_addr += BYTES - 7;
    assert_int_equal(carry_out(&a, request), IBV_WC_REM_ACCESS_ERR);
    CHECK(await_event(&b, IBV_EVENT_QP_ACCESS_ERR).element.qp == b.qp);
    ends_renew();
    ends_connect();

    struct ibv_pd *other = ibv_alloc_pd(b.context);
    struct ibv_mr *wrong[] = {ibv_reg_mr(other, b.memory, BYTES, ALL_ACCESS),
                              ibv_reg_mr(b.pd, b.memory, BYTES, IBV_ACCESS_LOCAL_WRITE)};
    for (size_t i = 0; i < 2; i++) {
        request = plan(&a, IBV_WR_RDMA_WRITE, 8);
        request.wr.rdma.rkey = wrong[i]->rkey;
        expect_failure(request, IBV_WC_REM_ACCESS_ERR);
        CHECK(!ibv_dereg_mr(wrong[i]));
    }
    CHECK(!ibv_dealloc_pd(other) && !post_receive(&b, 0, 4));
    assert_int_equal(carry_out(&a, plan(&a, IBV_WR_SEND, 5)), IBV_WC_REM_INV_REQ_ERR);
    assert_int_equal(await_completion(&b).status, IBV_WC_LOC_LEN_ERR);
    CHECK(!b.memory[0] && emu_count("*", "access_errors") == 4);
}

TEST(a_send_slot_is_freed_only_by_polling)
{
    ends_start();
    struct ibv_send_wr request = plan(&a, IBV_WR_RDMA_WRITE, 8);
    for (int i = 1; i <= DEPTH; i++) {
        request.send_flags = i == DEPTH ? IBV_SEND_SIGNALED : 0;
        CHECK(!post(&a, request));
    }
    AWAIT(emu_count(A, "completions"));
    assert_int_equal(post(&a, request), ENOMEM);
    expect_violation("slots are taken");
    await_completion(&a);
    for (int i = 0; i < DEPTH; i++)
        CHECK(!post(&a, request));
}

TEST(a_completion_queue_overruns)
{
    ends_start();
    for (int i = 0; i < DEPTH; i++)
        CHECK(!post_receive(&a, 0, 0) && !carry_out(&b, plan(&b, IBV_WR_SEND, 0)));
    for (int i = 0; i < 3; i++)
        CHECK(!post(&a, plan(&a, IBV_WR_RDMA_WRITE, 8)));
    CHECK(await_event(&a, IBV_EVENT_CQ_ERR).element.cq == a.cq);
    await_event(&a, IBV_EVENT_QP_FATAL);
    expect_violation("overrun");
}

TEST(only_inline_data_is_copied_when_it_is_posted)
{
    ends_open("ib", NULL);
    a.attr.timeout = 0;
    ends_connect();
    emu_set(A, "hold=forever");
    struct ibv_send_wr request = plan(&a, IBV_WR_RDMA_WRITE, 1);
    CHECK(!post(&a, request));
    request.wr.rdma.remote_addr++;
    request.send_flags |= IBV_SEND_INLINE;
    CHECK(!post(&a, request));
    a.memory[0] = 99;
    emu_set(A, "hold=0");
    CHECK(!await_completion(&a).status && !await_completion(&a).status);
    CHECK(b.memory[0] == 99 && b.memory[1] == 1);
    request.sg_list->length = INLINE_BYTES + 1;
    assert_int_equal(post(&a, request), ENOMEM);
    expect_violation("inline");
}

TEST(a_sender_waits_for_a_receive)
{
    ends_start();
    CHECK(!post(&a, plan(&a, IBV_WR_SEND, 8)));
    AWAIT(emu_count(A, "rnr_waits") > 8);
    CHECK(!post_receive(&b, 0, 8) && !await_completion(&a).status);

    ends_renew();
    a.attr.rnr_retry = 2;
    ends_connect();
    emu_set(A, "zero_counters");
    assert_int_equal(carry_out(&a, plan(&a, IBV_WR_SEND, 8)), IBV_WC_RNR_RETRY_EXC_ERR);
    assert_int_equal(emu_count(A, "rnr_waits"), 3);
}

static void expect_write(enum ibv_wc_status status, bool lands)
{
    ends_connect();
    assert_int_equal(write_some(2048), status);
    assert_int_equal(b.memory[0] != 0, lands);
    b.memory[0] = 0;
    ends_renew();
}

TEST(a_wrong_path_is_not_forgiven)
{
    ends_open("ib", "--set pkeys=0xffff,0x8001,0x0001");
    a.attr.ah_attr.dlid++;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    a.attr.dest_qp_num++;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    b.attr.dest_qp_num++;
    expect_write(IBV_WC_RETRY_EXC_ERR, true);
    a.attr.pkey_index = 1;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    a.attr.pkey_index = b.attr.pkey_index = 2;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    a.attr.pkey_index = 1, b.attr.pkey_index = 2;
    expect_write(IBV_WC_SUCCESS, true);
    a.attr.sq_psn++;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    a.attr.sq_psn--;
    expect_write(IBV_WC_SUCCESS, false);
    b.attr.path_mtu = IBV_MTU_1024;
    expect_write(IBV_WC_REM_INV_REQ_ERR, false);
    b.attr.qp_access_flags = 0;
    expect_write(IBV_WC_REM_INV_REQ_ERR, false);
    emu_set(B, "mtu=1024");
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
}

TEST(another_subnet_is_reached_only_by_its_flid)
{
    ends_open("ib", "--set 1/*,subnet=1 --set flid=auto");
    a.attr.ah_attr.is_global = b.attr.ah_attr.is_global = 1;
    expect_write(IBV_WC_RETRY_EXC_ERR, false);
    for (struct end *end = &a; end; end = end == &a ? &b : NULL) {
        struct ibv_ah_attr *to = &end->attr.ah_attr;
        CHECK(!ibv_query_gid(end == &a ? b.context : a.context, 1, 1, &to->grh.dgid));
        to->dlid = to->grh.dgid.raw[4] << 8 | to->grh.dgid.raw[5];
        to->is_global = to->grh.sgid_index = 1;
    }
    expect_write(IBV_WC_SUCCESS, true);
}

TEST(the_error_state_flushes_and_destroying_discards)
{
    struct ibv_wc wc;
    ends_start();
    CHECK(!post_receive(&a, 1, 0) && !end_move(&a, IBV_QPS_ERR, IBV_QP_STATE));
    wc = await_completion(&a);
    CHECK(wc.wr_id == 1 && wc.status == IBV_WC_WR_FLUSH_ERR && wc.opcode != IBV_WC_RECV);
    CHECK(!post_receive(&a, 2, 0) && await_completion(&a).wr_id == 2);

    ends_renew();
    ends_connect();
    CHECK(!post_receive(&b, 3, 0) && !carry_out(&a, plan(&a, IBV_WR_SEND, 0)));
    ends_renew();
    CHECK(!ibv_poll_cq(b.cq, 1, &wc) && emu_count(B, "lost_receives") == 1);
}

static void fail_with_shared_receives(const char *flush_delay)
{
    ends_connect();
    emu_set(B, "zero_counters srq_prefetch=2 flush_delay=%s", flush_delay);
    for (int id = 0; id < 3; id++)
        CHECK(!post_receive(&b, id, 0));
    CHECK(!carry_out(&a, plan(&a, IBV_WR_SEND, 0)) && !await_completion(&b).status);
    CHECK(!end_move(&b, IBV_QPS_ERR, IBV_QP_STATE));
}

TEST(shared_receives_are_safe_only_after_the_last_wqe)
{
    ends_open("ib", NULL);
    fail_with_shared_receives("forever");
    assert_int_equal(carry_out(&b, plan(&b, IBV_WR_SEND, 0)), IBV_WC_WR_FLUSH_ERR);
    CHECK(!is_readable(b.context->async_fd));
    ends_renew();
    assert_int_equal(emu_count(B, "lost_receives"), 2);

    fail_with_shared_receives("5ms");
    await_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED);
    assert_int_equal(ibv_poll_cq(b.cq, 4, (struct ibv_wc[4]){0}), 2);
    ends_renew();
    assert_int_equal(emu_count(B, "lost_receives"), 0);
}

TEST(notification_is_one_shot_and_must_be_acknowledged)
{
    struct ibv_cq *cq;
    void *context;
    ends_start();
    CHECK(!post(&a, plan(&a, IBV_WR_RDMA_WRITE, 8)));
    AWAIT(emu_count(A, "completions"));
    CHECK(!ibv_req_notify_cq(a.cq, 0) && !is_readable(a.channel->fd));
    CHECK(!post(&a, plan(&a, IBV_WR_RDMA_WRITE, 8)) && !post(&a, plan(&a, IBV_WR_RDMA_WRITE, 8)));
    CHECK(!ibv_get_cq_event(a.channel, &cq, &context) && cq == a.cq && context == &a);
    AWAIT(emu_count(A, "completions") == 3);
    CHECK(!is_readable(a.channel->fd));
    end_close(&a);
    expect_violation("unacknowledged");
}

TEST(a_stopped_process_is_written_and_a_killed_one_is_not)
{
    struct shared {
        uint32_t qp_num, rkey;
    } *told = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ends_open("ib", NULL);
    pid_t child = child_fork();
    if (!child) {
        b = (struct end){.memory = b.memory, .attr = b.attr};
        end_open(&b, 1);
        end_connect(&b);
        *told = (struct shared){b.qp->qp_num, b.mr->rkey};
        raise(SIGSTOP);
        _exit(EXIT_FAILURE);
    }
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    a.attr.dest_qp_num = told->qp_num;
    end_connect(&a);
    struct ibv_send_wr request = plan(&a, IBV_WR_RDMA_WRITE, 8);
    request.wr.rdma.rkey = told->rkey;
    CHECK(!carry_out(&a, request) && b.memory[0]);
    child_kill(&child);
    b.memory[0] = 0;
    CHECK(carry_out(&a, request) == IBV_WC_RETRY_EXC_ERR && !b.memory[0]);
    AWAIT(emu_count(B, "contexts") == 1 && emu_count(B, "qps") == 1);
    munmap(told, 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        nic_test(each_operation_on_infiniband),
        nic_test(each_operation_on_roce_with_polling_nics),
        nic_test(each_operation_when_shuffled),
        nic_test(a_shuffled_write_ends_before_it_begins),
        nic_test(counters_tell_requests_from_doorbells),
        nic_test(transitions_masks_and_ranges_are_checked),
        nic_test(what_is_in_use_cannot_be_destroyed),
        nic_test(registrations_are_checked),
        nic_test(keys_ranges_domains_and_rights_are_checked),
        nic_test(a_send_slot_is_freed_only_by_polling),
        nic_test(a_completion_queue_overruns),
        nic_test(only_inline_data_is_copied_when_it_is_posted),
        nic_test(a_sender_waits_for_a_receive),
        nic_test(a_wrong_path_is_not_forgiven),
        nic_test(another_subnet_is_reached_only_by_its_flid),
        nic_test(the_error_state_flushes_and_destroying_discards),
        nic_test(shared_receives_are_safe_only_after_the_last_wqe),
        nic_test(notification_is_one_shot_and_must_be_acknowledged),
        nic_test(a_stopped_process_is_written_and_a_killed_one_is_not),
    };
    return cmocka_run_group_tests_name("transport", tests, NULL, NULL);
}
