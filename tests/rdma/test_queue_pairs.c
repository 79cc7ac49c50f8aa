/* What daemons ask of emulated NICs, and from which threads. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/rdma/traffic.h"

static struct emu_qp qps[256];

static void bulk_is_routed_adaptively_with_ece_agreed(void)
{
    emu_start("ib", "--set 0/*,ece=0x30000006 --set 1/*,ece=0x30000003");
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.size = MIB});
    assert_int_equal(emu_count("0/*", "write_bytes"), MIB);
    assert_int_equal(emu_qps("*", qps, COUNT(qps)), 2);
    for (int i = 0; i < 2; i++)
        CHECK(qps[i].ece_set && qps[i].ece.options == 0x30000002);
    traffic_finish(traffic);
}

static void a_connection_can_use_several_queue_pairs(void)
{
    emu_start("roce", NULL);
    START_DAEMONS("nics.queue_pairs=4");
    struct traffic *traffic = traffic_start((struct traffic_plan){.size = MIB});
    assert_int_equal(emu_qps("0/*", qps, COUNT(qps)), 4);
    for (int i = 0; i < 4; i++) {
        size_t written = 0;
        for (unsigned request = 0; request < qps[i].recent_count; request++)
            if (qps[i].recent[request].opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
                written += qps[i].recent[request].length;
        assert_int_equal(written, MIB / 4);
    }
    traffic_finish(traffic);
}

static void a_message_is_one_write_and_its_cts_takes_no_receive(void)
{
    enum {
        MESSAGES = 400
    };
    emu_start("ib", "--cuda fake");
    near = with_fake_gpus(FERRYD_NEW(NEAR, "engine.stall=1h"));
    far = with_fake_gpus(FERRYD_NEW(FAR, "engine.stall=1h"));
    scene_prepare();
    const struct memory_kind *kinds[] = {&shared_memory, &vmm_memory};
    for (unsigned i = 0; i < 2; i++) {
        emu_set("*", "zero_counters");
        scene_stream(near, far,
                     &(struct stream){.count = MESSAGES, .size_max = 64 * KIB, .memory = kinds[i]},
                     kinds[i]);
        /* Sends are left out: on a busy machine the sender dozes, and that takes packets. */
        uint64_t writes = emu_count("0/*", "writes_with_immediate"),
                 all_sends = emu_count("*", "sends");
        CHECK(writes + emu_count("0/*", "writes") <= MESSAGES && emu_count("1/*", "writes"));
        CHECK(emu_count("*", "completions") <= 2 * (writes + all_sends) + MESSAGES / 4);
    }
}

static void only_a_new_length_is_sent_behind_a_long_write(void)
{
    static const size_t sizes[] = {64 * KIB, 64 * KIB, 20 * KIB, 20 * KIB, 100, 20 * KIB, 20 * KIB};
    emu_start("ib", NULL);
    START_DAEMONS();
    scene_stream(near, far, &(struct stream){.count = COUNT(sizes), .sizes = sizes}, NULL);
    assert_int_equal(emu_count("0/*", "writes"), 6);
    assert_int_equal(emu_count("0/*", "writes_with_immediate"), 4);
}

static uint64_t ticks_used(const struct ferryd *ferryd)
{
    char path[64], text[1024] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", ferryd->pid);
    FILE *file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    char *at = strrchr(text, ')');
    for (int field = 2; field < 14; field++)
        at = strchr(at + 1, ' ');
    uint64_t user = strtoull(at, &at, 10);
    return user + strtoull(at, NULL, 10);
}

static bool takes_no_time(const struct ferryd *ferryd)
{
    uint64_t before = ticks_used(ferryd);
    clock_sleep_ms(300);
    return ticks_used(ferryd) == before;
}

static void send_in_vain(void *sender)
{
    struct buffer message = buffer_new(sender, &shared_memory, 100 * KIB);
    buffer_fill(&message, 1);
    void *send = job_send(sender, &message, 0);
    rank_pause();
    job_wait(send);
    buffer_free(&message);
}

static void receive_when_told(void *receiver)
{
    struct buffer room = buffer_new(receiver, &shared_memory, 100 * KIB);
    rank_pause();
    job_wait(job_receive(receiver, &room, 0));
    buffer_check(&room, 1);
    buffer_free(&room);
}

static void a_hung_job_keeps_no_core_busy_and_goes_on_when_it_can(void)
{
    emu_start("ib", NULL);
    START_DAEMONS();
    struct pair pair = scene_start(send_in_vain, receive_when_told);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    AWAIT(takes_no_time(near) && takes_no_time(far));
    rank_resume(pair.receiver);
    rank_resume(pair.sender);
    pair_finish(pair);
}

static void start_with_nccls_variables(void)
{
    char said[1024] = "";
    int ends[2];
    setenv("NCCL_IB_TC", "106", 1);
    setenv("NCCL_IB_SL", "3", 1);
    setenv("NCCL_IB_HCA", "mlx5_0", 1);
    int errors = dup(STDERR_FILENO);
    CHECK(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    job_start();
    CHECK(dup2(errors, STDERR_FILENO) >= 0 && close(ends[1]) == 0);
    CHECK(read(ends[0], said, sizeof said - 1) >= 0);
    CHECK_SAYS(said, "NCCL_IB_TC is ignored: the node's setting is nics.traffic_class");
    CHECK_SAYS(said, "NCCL_IB_SL is ignored: the node's setting is nics.service_level");
    CHECK_SAYS(said, "NCCL_IB_HCA is ignored: the node's setting is nics.include");
}

static void a_job_is_told_which_variables_are_ignored(void)
{
    emu_start("roce", NULL);
    rank_run(FERRYD_RUN(NEAR), start_with_nccls_variables);
}

static const char *expected_device;

static void connect_with_variables(void)
{
    struct net_properties_v12 properties;
    int count;
    job_start();
    OK(job.net.devices(&count));
    assert_int_equal(count, 1);
    assert_int_equal(device_named(expected_device, &properties), 0);
    struct loop loop = loop_open();
    rank_pause();
    loop_close(loop);
}

static void a_job_has_the_variables_that_the_site_allows(void)
{
    static const struct {
        const char *machine, *nics, *device;
    } cases[] = {{"roce-rails", "^mlx5_0", "mlx5_1"}, {"ib-rails", "=mlx5_0:1", "mlx5_0"}};
    for (unsigned i = 0; i < COUNT(cases); i++) {
        emu_start(cases[i].machine, NULL);
        struct ferryd *ferryd = FERRYD_RUN(NEAR, "nics.include=all", "nics.job_variables=all");
        setenv("NCCL_IB_TC", "106", 1);
        setenv("NCCL_IB_SL", "3", 1);
        setenv("NCCL_IB_HCA", cases[i].nics, 1);
        expected_device = cases[i].device;
        struct rank *rank = rank_start(ferryd, connect_with_variables);
        CHECK(!unsetenv("NCCL_IB_TC") && !unsetenv("NCCL_IB_SL") && !unsetenv("NCCL_IB_HCA"));
        rank_await(rank);
        assert_int_equal(emu_qps("*", qps, COUNT(qps)), 2);
        for (int end = 0; end < 2; end++) {
            assert_string_equal(qps[end].nic, cases[i].device);
            assert_int_equal(i ? qps[end].attr.ah_attr.sl : qps[end].attr.ah_attr.grh.traffic_class,
                             i ? 3 : 106);
        }
        rank_resume(rank);
        rank_finish(rank);
        ferryd_stop(ferryd);
        emu_stop();
    }
}

static void flush_and_close(void)
{
    job_start();
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &legacy_memory, 64 * KIB);
    struct buffer to = buffer_new(loop.receiver, &legacy_memory, 64 * KIB);
    loop_carry(loop, &from, &to);
    job_flush(loop.receiver, &to);
    buffer_free(&from);
    buffer_free(&to);
    loop_close(loop);
}

static void no_worker_waits_for_the_firmware(void)
{
    emu_start("roce", "--cuda fake --set command_delay=1ms");
    near = FERRYD_RUN(NEAR);
    rank_run(near, flush_and_close);
    ferryd_await_idle(near);
    AWAIT(emu_count("*", "srqs") == 0);
    assert_int_equal(emu_commands("*", "destroy_qp", "*"), 3);
    assert_int_equal(emu_commands("*", "*", "ferry-worker*"), 0);
}

static void closing_connections_queries_no_port(void)
{
    enum {
        CONNECTIONS = 100
    };
    emu_start("ib", NULL);
    START_DAEMONS();
    struct traffic *traffic =
        traffic_start((struct traffic_plan){.connections = CONNECTIONS, .size = 8});
    uint64_t began = clock_now();
    emu_set("*", "zero_counters");
    traffic_finish(traffic);
    scene_settle();
    /* The GPUDirect trial, which finds no GPU here, opens the port whenever it tries again. */
    assert_int_equal(emu_commands("0/*", "query_port", "!(ferry-nic|ferryd-trial)"), 0);
    /* The monitor asks for the port's state and speed every second. */
    uint64_t by_monitor = emu_commands("0/*", "query_port", "ferry-nic");
    assert_in_range(by_monitor, 0, 2 * (2 + (clock_now() - began) / SECOND));
}

static void a_burst_finds_receives_waiting(void)
{
    emu_start("ib", NULL);
    START_DAEMONS();
    struct traffic *traffic = traffic_start((struct traffic_plan){.connections = 100, .size = 8});
    assert_int_equal(emu_qps("1/*", qps, COUNT(qps)), 100);
    AWAIT(emu_qps("1/*", qps, 1) && qps[0].srq_receives >= 100 * 16);
    traffic_finish(traffic);
}

static void closing_loses_no_shared_receive(void)
{
    emu_start("ib", "--set srq_prefetch=4 --set flush_delay=10ms");
    START_DAEMONS();
    traffic_run((struct traffic_plan){.connections = 8});
    scene_settle();
    assert_int_equal(emu_count("*", "lost_receives"), 0);
}

static void each_nic_in_use_gets_a_worker(void)
{
    static const char *const compute[] = {"mlx5_0", "mlx5_3", "mlx5_4",  "mlx5_5",
                                          "mlx5_6", "mlx5_9", "mlx5_10", "mlx5_11"};
    struct traffic *jobs[COUNT(compute)];
    emu_start("dgx", NULL);
    START_DAEMONS("engine.workers=8");
    for (size_t i = 0; i < COUNT(compute); i++)
        jobs[i] = traffic_start((struct traffic_plan){compute[i], .size = MIB});
    const Ferry__Stats *stats = ferryd_stats(near);
    for (size_t i = 0; i < COUNT(compute); i++)
        assert_in_range(stats->worker_bytes[i], MIB, 2 * MIB - 1);
    for (size_t i = 0; i < COUNT(compute); i++)
        traffic_finish(jobs[i]);
}

static unsigned threads_bound_to(const struct ferryd *ferryd, int core)
{
    char path[64];
    unsigned count = 0;
    snprintf(path, sizeof path, "/proc/%d/task", ferryd->pid);
    DIR *tasks = opendir(path);
    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        cpu_set_t cores;
        count +=
            *task->d_name != '.' &&
            sched_getaffinity((pid_t)strtol(task->d_name, NULL, 10), sizeof cores, &cores) == 0 &&
            CPU_COUNT(&cores) == 1 && CPU_ISSET(core, &cores);
    }
    closedir(tasks);
    return count;
}

static const char *needs_two_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) > 1
               ? needs_own_fabric()
               : "needs two cores";
}

static void a_core_list_binds_the_workers_and_nothing_else(void)
{
    static char setting[32];
    int core = sched_getcpu();
    snprintf(setting, sizeof setting, "engine.cores=%d", core);
    emu_start("ib", NULL);
    START_DAEMONS(setting);
    traffic_run((struct traffic_plan){.connections = 8});
    assert_int_equal(threads_bound_to(near, core), 1);

    struct ferryd *wrong = FERRYD_NEW(NEAR, "engine.cores=1023");
    ferryd_spawn(wrong);
    assert_int_equal(ferryd_await_exit(wrong), 1);
    CHECK_SAYS(ferryd_log(wrong), "engine.cores names a core");
}

static void expect_one_pci_link(void)
{
    struct net_properties_v12 first, other;
    job_start();
    device_named("mlx5_0", &first);
    device_named("port2", &other);
    assert_string_equal(other.pci_path, first.pci_path);
    device_named("virtual", &other);
    assert_string_equal(other.pci_path, first.pci_path);
    device_named("apart", &other);
    assert_string_not_equal(other.pci_path, first.pci_path);
}

static void a_cards_functions_share_its_pci_link(void)
{
    emu_start(SWITCH("a")
                  NIC("mlx5_0", "a", "") "[nic port2]\nbeside = mlx5_0\n"
                                         "[nic virtual]\nphysfn = port2\n" NIC("apart", "a", ""),
              NULL);
    rank_run(FERRYD_RUN(NEAR, "nics.include=mlx5_0,port2,virtual,apart"), expect_one_pci_link);
}

static void infiniband_routers_are_crossed(void)
{
    emu_start("ib", "--set 1/*,subnet=1 --set flid=auto");
    START_DAEMONS("peers.deadline=5s");
    traffic_run((struct traffic_plan){0});
}

static void a_port_that_comes_up_at_xdr_is_reported_so(void)
{
    emu_start("ib", "--set state=down --set speed=10");
    near = FERRYD_RUN(NEAR);
    emu_set("*", "speed=800 state=active");
    AWAIT(nic_of(near, "mlx5_0")->up);
    assert_int_equal(nic_of(near, "mlx5_0")->speed_mbps, 800000);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(bulk_is_routed_adaptively_with_ece_agreed, needs_own_fabric),
        CASE_IF(a_connection_can_use_several_queue_pairs, needs_own_fabric),
        CASE_IF(a_message_is_one_write_and_its_cts_takes_no_receive, needs_own_fabric),
        CASE_IF(only_a_new_length_is_sent_behind_a_long_write, needs_own_fabric),
        CASE_IF(a_hung_job_keeps_no_core_busy_and_goes_on_when_it_can, needs_own_fabric),
        CASE_IF(a_job_is_told_which_variables_are_ignored, needs_own_fabric),
        CASE_IF(a_job_has_the_variables_that_the_site_allows, needs_own_fabric),
        CASE_IF(no_worker_waits_for_the_firmware, needs_own_fabric),
        CASE_IF(closing_connections_queries_no_port, needs_own_fabric),
        CASE_IF(a_burst_finds_receives_waiting, needs_own_fabric),
        CASE_IF(closing_loses_no_shared_receive, needs_own_fabric),
        CASE_IF(each_nic_in_use_gets_a_worker, needs_own_fabric),
        CASE_IF(a_core_list_binds_the_workers_and_nothing_else, needs_two_cores),
        CASE_IF(a_cards_functions_share_its_pci_link, needs_own_fabric),
        CASE_IF(infiniband_routers_are_crossed, needs_own_fabric),
        CASE_IF(a_port_that_comes_up_at_xdr_is_reported_so, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
