/* Emulated NICs that are congested, fail, are reset or are plugged in, under a running job. */
#include <stdio.h>
#include <unistd.h>

#include "tests/rdma/traffic.h"

#define TWO_NICS SWITCH("a") GPU(0, "a") NIC("mlx5_0", "a", "") NIC("mlx5_1", "a", "")
/* mlx5_1 is listed first, but only mlx5_2 shares the GPU's switch. */
#define NEAR_AND_FAR_SPARES \
    SWITCH("a")             \
    NIC("mlx5_1", "a", "") SWITCH("b") GPU(0, "b") NIC("mlx5_0", "b", "") NIC("mlx5_2", "b", "")

static const struct traffic_plan on_gpu = {.connections = 4, .memory = &legacy_memory};

static uint64_t bytes_written(const char *target)
{
    return emu_count(target, "write_bytes") + emu_count(target, "write_with_immediate_bytes");
}

/* The round must not end while the fault lasts. */
static void expect_wait(struct traffic *traffic)
{
    traffic_begin_round(traffic);
    sleep(1);
    CHECK(!traffic_round_is_over(traffic));
}

static void gpu_traffic_moves_only_within_its_switch(void)
{
    emu_start(NEAR_AND_FAR_SPARES, "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start(on_gpu);
    emu_set("0/mlx5_0", "state=down");
    traffic_round(traffic);
    CHECK(emu_count("0/mlx5_2", "gpu_bytes"));

    emu_set("0/mlx5_2", "state=down");
    expect_wait(traffic);
    emu_set("0/mlx5_0", "state=active");
    traffic_await_round(traffic);
    assert_int_equal(emu_count("*/mlx5_1", "gpu_bytes"), 0);
    traffic_finish(traffic);
}

enum {
    UNFLUSHED_SIZE = 100 * KIB
};

static void send_before_each_move(void *sender)
{
    struct buffer buffer = buffer_new(sender, &vmm_memory, UNFLUSHED_SIZE);
    for (unsigned seed = 0; seed < 3; seed++) {
        buffer_fill(&buffer, seed);
        job_wait(job_send(sender, &buffer, 0));
        partner_meet();
    }
    buffer_free(&buffer);
}

static void flush_after_each_move(void *receiver)
{
    struct buffer buffer = buffer_new(receiver, &vmm_memory, UNFLUSHED_SIZE);
    for (unsigned seed = 0; seed < 3; seed++) {
        job_wait(job_receive(receiver, &buffer, 0));
        rank_pause();
        job_flush(receiver, &buffer);
        buffer_check(&buffer, seed);
        partner_meet();
    }
    buffer_free(&buffer);
}

/* The last message shows that the first NIC takes the job's memory again. */
static void flush_through_the_next_nic(const char *failing)
{
    emu_start(TWO_NICS, "--cuda fake --set gpu_lag=forever");
    START_DAEMONS();
    struct pair pair = scene_start(send_before_each_move, flush_after_each_move);
    rank_await(pair.receiver);
    emu_set(failing, "state=down");
    AWAIT(has_event(far, "failover", ""));
    rank_resume(pair.receiver);
    rank_await(pair.receiver);
    emu_set(failing, "state=active");
    AWAIT(has_event(far, "failback", ""));
    rank_resume(pair.receiver);
    rank_await(pair.receiver);
    rank_resume(pair.receiver);
    pair_finish(pair);
}

static void a_flush_covers_what_came_through_a_port_that_is_now_down(void)
{
    flush_through_the_next_nic("1/mlx5_0");
}

static void a_flush_covers_what_came_before_the_senders_port_went_down(void)
{
    flush_through_the_next_nic("0/mlx5_0");
}

/* As in a cloud's virtual machine. */
static void with_no_switch_in_sight_only_a_job_without_ll128_moves(void)
{
    emu_start("[gpu 0]\nsocket = 0\n[nic mlx5_0]\nsocket = 0\n[nic mlx5_1]\nsocket = 0\n",
              "--cuda fake");
    START_DAEMONS();
    struct traffic *with = traffic_start(on_gpu);
    struct traffic *without =
        traffic_start((struct traffic_plan){.memory = &legacy_memory, .protocols = "^LL128"});
    emu_set("0/mlx5_0", "state=down");
    traffic_round(without);
    expect_wait(with);
    emu_set("0/mlx5_0", "state=active");
    traffic_await_round(with);
    traffic_finish(with);
    traffic_finish(without);
}

static void a_spare_that_refuses_the_gpu_is_passed_over(void)
{
    emu_start(TWO_NICS NIC("mlx5_2", "a", ""), "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start(on_gpu);
    emu_set("*/mlx5_1", "refuse_gpus=0");
    emu_set("0/mlx5_0", "state=down");
    traffic_round(traffic);
    traffic_finish(traffic);
}

static void a_far_spare_is_left_when_the_job_takes_to_gpu_memory(void)
{
    emu_start("ib-rails", "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){0});
    emu_set("0/mlx5_0", "state=down");
    traffic_round(traffic);
    traffic_use_memory(traffic, &legacy_memory);
    expect_wait(traffic);
    emu_set("0/mlx5_0", "state=active");
    traffic_await_round(traffic);
    assert_int_equal(emu_count("*/mlx5_1", "gpu_bytes"), 0);
    traffic_finish(traffic);
}

static void a_failed_rails_connections_spread_over_the_spares(void)
{
    static const char *const spares[] = {"0/mlx5_0", "0/mlx5_3", "0/mlx5_4", "0/mlx5_5",
                                         "0/mlx5_6", "0/mlx5_9", "0/mlx5_10"};
    emu_start("dgx", NULL);
    START_DAEMONS();
    struct traffic *traffic =
        traffic_start((struct traffic_plan){"mlx5_11", .connections = 28, .size = 64 * KIB});
    emu_set("0/mlx5_11", "state=down");
    traffic_round(traffic);
    emu_set("*", "zero_counters");
    traffic_round(traffic);
    for (size_t i = 0; i < COUNT(spares); i++)
        assert_in_range(bytes_written(spares[i]), 1, 10 * (64 * KIB));
    traffic_finish(traffic);
}

static void ride_out(const char *congestion)
{
    emu_start(TWO_NICS, NULL);
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.connections = 2});
    emu_set("*", "zero_counters");
    emu_set("1/mlx5_0", "%s", congestion);
    traffic_round(traffic);
    assert_int_equal(highest_epoch(near), 1);
    assert_int_equal(emu_commands("*", "create_qp", "*"), 0);
    traffic_finish(traffic);
}

static void seconds_of_delay_move_and_rebuild_nothing(void)
{
    ride_out("hold=3s");
}

static void seconds_of_loss_move_and_rebuild_nothing(void)
{
    ride_out("lose=2s");
}

/* The NICs would go on resending for half a minute, which is longer than the deadline. */
static void a_port_that_goes_down_is_left_without_waiting(void)
{
    emu_start(TWO_NICS, NULL);
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.connections = 2});
    for (enum side side = NEAR; side <= FAR; side++) {
        const char *port = side == NEAR ? "0/mlx5_0" : "1/mlx5_0";
        uint64_t began = clock_now();
        emu_set(port, "state=down");
        traffic_round(traffic);
        printf("# a port went down: traffic paused for %.0f ms\n", to_ms(clock_now() - began));
        assert_int_equal(emu_count("*", "retries_exceeded"), 0);
        CHECK(!has_event(near, "fault", "stopped answering"));
        emu_set(port, "state=active");
        uint64_t before = bytes_written("0/mlx5_0");
        AWAIT((traffic_round(traffic), bytes_written("0/mlx5_0") >= before + 200 * KIB));
    }
    traffic_finish(traffic);
}

static void a_silent_rail_is_left_before_the_deadline(void)
{
    emu_start(TWO_NICS, NULL);
    START_DAEMONS("peers.deadline=4s");
    struct traffic *traffic = traffic_start((struct traffic_plan){.connections = 2});
    emu_set("1/mlx5_0", "lose=forever");
    traffic_round(traffic);
    traffic_finish(traffic);
}

static void outlive(const char *fault)
{
    emu_start("ib", "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start(on_gpu);
    for (int round = 0; round < 4; round++) {
        traffic_begin_round(traffic);
        emu_set(round % 2 ? "0/*" : "1/*", "%s", fault);
        traffic_await_round(traffic);
        traffic_round(traffic);
    }
    traffic_finish(traffic);
    traffic_run(on_gpu);
    scene_settle();
    AWAIT(emu_count("*", "mrs") + emu_count("*", "pds") + emu_count("*", "qps") == 0);
}

static void a_job_outlives_firmware_resets(void)
{
    outlive("reset");
}

static void a_job_outlives_errors_of_its_completion_queue(void)
{
    outlive("break_cqs");
}

static void a_job_outlives_errors_of_its_shared_receive_queue(void)
{
    outlive("break_srqs");
}

static void memory_can_be_registered_while_the_nic_is_away(void)
{
    emu_start("ib", "--cuda fake");
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){0});
    emu_set("0/*", "present=off");
    traffic_use_memory(traffic, &legacy_memory);
    expect_wait(traffic);
    emu_set("0/*", "present=on");
    traffic_await_round(traffic);
    traffic_finish(traffic);
    assert_int_equal(ferryd_report(near)->n_nics, 1);
}

static bool has_gpu_direct(struct ferryd *ferryd, const char *name)
{
    const Ferry__Nic *nic = nic_of(ferryd, name);
    return nic && nic->usable && nic->gpu_direct;
}

static void a_new_nic_is_taken_up_beside_a_running_job(void)
{
    emu_start(TWO_NICS, "--cuda fake --set */mlx5_1,present=off");
    START_DAEMONS();
    struct traffic *old = traffic_start(on_gpu);
    emu_set("*/mlx5_1", "present=on");
    AWAIT(has_gpu_direct(near, "mlx5_1") && has_gpu_direct(far, "mlx5_1"));
    traffic_run((struct traffic_plan){"mlx5_1", .memory = &legacy_memory});
    traffic_round(old);
    traffic_finish(old);
}

static void a_nic_that_would_not_open_is_tried_again(void)
{
    emu_start(TWO_NICS, "--set */mlx5_1,fail.open_device=EACCES");
    near = FERRYD_RUN(NEAR);
    CHECK(!nic_of(near, "mlx5_1")->usable);
    emu_set("*", "fail.open_device=0");
    AWAIT(nic_of(near, "mlx5_1")->usable);
    assert_int_equal(ferryd_report(near)->n_nics, 2);
}

static void a_node_that_started_without_rdma_takes_it_up(void)
{
    emu_start("ib", "--cuda fake --set present=off");
    START_DAEMONS();
    CHECK(strcmp(ferryd_report(near)->status->fabric, "infiniband") != 0);
    emu_set("*", "present=on");
    AWAIT(strstr(ferryd_log(near), "mlx5_0 now takes") &&
          strstr(ferryd_log(far), "mlx5_0 now takes"));
    traffic_run(on_gpu);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(gpu_traffic_moves_only_within_its_switch, needs_own_fabric),
        CASE_IF(a_flush_covers_what_came_through_a_port_that_is_now_down, needs_own_fabric),
        CASE_IF(a_flush_covers_what_came_before_the_senders_port_went_down, needs_own_fabric),
        CASE_IF(with_no_switch_in_sight_only_a_job_without_ll128_moves, needs_own_fabric),
        CASE_IF(a_spare_that_refuses_the_gpu_is_passed_over, needs_own_fabric),
        CASE_IF(a_far_spare_is_left_when_the_job_takes_to_gpu_memory, needs_own_fabric),
        CASE_IF(a_failed_rails_connections_spread_over_the_spares, needs_own_fabric),
        CASE_IF(seconds_of_delay_move_and_rebuild_nothing, needs_own_fabric),
        CASE_IF(seconds_of_loss_move_and_rebuild_nothing, needs_own_fabric),
        CASE_IF(a_port_that_goes_down_is_left_without_waiting, needs_own_fabric),
        CASE_IF(a_silent_rail_is_left_before_the_deadline, needs_own_fabric),
        CASE_IF(a_job_outlives_firmware_resets, needs_own_fabric),
        CASE_IF(a_job_outlives_errors_of_its_completion_queue, needs_own_fabric),
        CASE_IF(a_job_outlives_errors_of_its_shared_receive_queue, needs_own_fabric),
        CASE_IF(memory_can_be_registered_while_the_nic_is_away, needs_own_fabric),
        CASE_IF(a_new_nic_is_taken_up_beside_a_running_job, needs_own_fabric),
        CASE_IF(a_nic_that_would_not_open_is_tried_again, needs_own_fabric),
        CASE_IF(a_node_that_started_without_rdma_takes_it_up, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
