/* Daemons and jobs on libfabric's own efa provider, over emulated EFAs. Which library that is
 * decides which of its two fabrics they get. */
#include <stdio.h>

#include "tests/rdma/traffic.h"

#define ONE_NIC "nics.include=efa_0"

enum {
    RECONNECTIONS = 100,
    ABORTS = 20,
};

static const char *const models[] = {"p4d", "p5", "p5en"};

static bool is_direct(void)
{
    return strcmp(nic_of(near, "efa_0")->backend, "libfabric efa-direct") == 0;
}

static void end_fabric(void)
{
    ferryd_stop(near);
    ferryd_stop(far);
    emu_stop();
}

static void writes_are_native_where_they_can_be_and_else_there_is_a_warning(void)
{
    for (size_t i = 0; i < COUNT(models); i++) {
        emu_start(models[i], NULL);
        START_DAEMONS(ONE_NIC);
        traffic_run((struct traffic_plan){.nic = "efa_0"});
        bool native = i > 0 && has_libfabric_2();
        assert_int_equal(is_direct(), native);
        assert_int_equal(emu_count("0/*", "writes_with_immediate") > 0, native);
        assert_int_equal(nic_of(near, "efa_0")->emulated_writes, !native);
        assert_string_equal(nic_of(near, "efa_0")->order, native ? "LL128" : "Simple");
        const Ferry__Status *status = ferryd_report(near)->status;
        assert_int_equal(status->n_warnings, !native);
        if (!native)
            CHECK_SAYS(status->warnings[0], "emulates RDMA writes");
        end_fabric();
    }
}

static void the_other_fabric_has_native_writes_too(void)
{
    emu_start("p5", NULL);
    START_DAEMONS(ONE_NIC, "nics.efa_direct=no");
    traffic_run((struct traffic_plan){.nic = "efa_0", .protocols = "LL128"});
    CHECK(!is_direct() && emu_count("0/*", "writes_with_immediate"));
}

static void only_p5en_is_trusted_with_an_order_that_it_does_not_claim(void)
{
    emu_start("p5en", NULL);
    START_DAEMONS(ONE_NIC, "platform.product=trn2.48xlarge");
    assert_string_equal(nic_of(near, "efa_0")->order, "Simple");
}

static void gpu_memory_goes_straight_to_the_nic_and_outlives_a_kill(void)
{
    emu_start("p5", "--cuda fake");
    near = with_fake_gpus(FERRYD_NEW(NEAR, ONE_NIC));
    far = with_fake_gpus(FERRYD_NEW(FAR, ONE_NIC));
    scene_prepare();
    AWAIT(nic_of(near, "efa_0")->gpu_direct && nic_of(far, "efa_0")->gpu_direct);
    struct traffic *traffic =
        traffic_start((struct traffic_plan){.nic = "efa_0", .memory = &vmm_memory});
    restart(far);
    traffic_round(traffic);
    CHECK(ferryd_stats(near)->ways->gpu_dmabuf);
    CHECK(emu_count("1/efa_0", "gpu_bytes") >= 200 * KIB);
    traffic_finish(traffic);
}

/* Each rank keeps a connection to itself, so that its endpoint stays open. */
static void reconnect(void *(*open)(int device), bool sends)
{
    struct stream stream = {.count = 4, .sizes = (const size_t[]){8, 100 * KIB, 8, 600}};
    uint64_t longest = 0;
    job_start();
    struct loop loop = loop_open();
    for (unsigned i = 0; i < RECONNECTIONS; i++) {
        uint64_t began = clock_now();
        void *comm = open(0);
        OK(sends ? stream_send(comm, &stream) : stream_receive(comm, &stream));
        OK(sends ? job.net.close_send(comm) : job.net.close_recv(comm));
        uint64_t took = clock_now() - began;
        longest = took > longest ? took : longest;
    }
    if (sends)
        printf("# the longest of %d reconnections took %.0f ms\n", RECONNECTIONS, to_ms(longest));
    assert_int_equal(highest_epoch(own_ferryd()), 1);
    loop_close(loop);
}

static void reconnect_to_send(void)
{
    reconnect(job_connect, true);
}

static void reconnect_to_receive(void)
{
    reconnect(job_accept, false);
}

/* A stall would be a fault, which would begin another epoch. */
static void connections_to_one_peer_are_remade_with_no_fault(void)
{
    for (size_t i = 0; i < 2; i++) {
        emu_start(models[i], NULL);
        START_DAEMONS(ONE_NIC, "engine.stall=10s");
        pair_run(near, reconnect_to_send, far, reconnect_to_receive);
        CHECK(!has_event(near, "fault", "") && !has_event(far, "fault", ""));
        end_fabric();
    }
}

static void send_beside_aborts(void)
{
    job_start();
    void *lasting = job_connect(0);
    struct buffer message = buffer_new(lasting, &shared_memory, MIB);
    for (unsigned i = 0; i < ABORTS; i++) {
        void *passing = job_connect(0);
        buffer_fill(&message, i);
        job_wait(job_send(lasting, &message, 0));
        partner_meet();
        job.net.close_send(passing);
    }
    partner_meet();
}

static void abort_beside_receives(void)
{
    job_start();
    void *lasting = job_accept(0);
    struct buffer room = buffer_new(lasting, &shared_memory, MIB);
    for (unsigned i = 0; i < ABORTS; i++) {
        void *passing = job_accept(0);
        struct buffer unused = buffer_new(passing, &shared_memory, 100 * KIB);
        job_receive(passing, &unused, 0);
        job_wait(job_receive(lasting, &room, 0));
        buffer_check(&room, i);
        buffer_free(&unused);
        job.net.close_recv(passing);
        partner_meet();
    }
    rank_pause();
    partner_meet();
}

static void aborts_move_a_lasting_connection_once_and_another_jobs_never(void)
{
    for (size_t i = 0; i < 2; i++) {
        emu_start(models[i], NULL);
        START_DAEMONS(ONE_NIC, "engine.stall=10s");
        struct traffic *other = traffic_start((struct traffic_plan){.nic = "efa_0"});
        struct pair pair = pair_start(near, send_beside_aborts, far, abort_beside_receives);
        rank_await(pair.receiver);
        /* Both ends may notice the one fence, and each then asks for an epoch. */
        assert_in_range(highest_epoch(far), 2, 3);
        rank_resume(pair.receiver);
        pair_finish(pair);
        traffic_round(other);
        AWAIT(highest_epoch(far) == 1);
        traffic_finish(other);
        end_fabric();
    }
}

static void a_job_pins_little_for_each_nic(void)
{
    for (size_t i = 0; i < 2; i++) {
        struct emu_mr mrs[256];
        uint64_t pinned = 0;
        emu_start(models[i], NULL);
        START_DAEMONS(ONE_NIC);
        struct traffic *traffic = traffic_start((struct traffic_plan){.nic = "efa_0"});
        unsigned count = emu_mrs("1/efa_0", mrs, COUNT(mrs));
        assert_in_range(count, 1, COUNT(mrs));
        while (count--)
            pinned += mrs[count].length;
        printf("# on %s, a receiving job pins %.1f MiB\n", models[i], (double)pinned / MIB);
        CHECK(pinned < 20 * MIB);
        traffic_finish(traffic);
        end_fabric();
    }
}

/* The NIC gives up on packets meanwhile, which leaves gaps in the fabric efa's numbering. */
static void a_cut_that_outlasts_the_nics_retries_is_survived_and_explained(void)
{
    for (size_t i = 0; i < 2; i++) {
        emu_start(models[i], "--set give_up=20ms");
        START_DAEMONS(ONE_NIC);
        struct traffic *traffic =
            traffic_start((struct traffic_plan){.nic = "efa_0", .connections = 3, .size = MIB});
        for (unsigned cut = 0; cut < 3; cut++) {
            uint64_t lost = emu_count("*", "retries_exceeded");
            emu_set("1/efa_0", "lose=forever");
            traffic_begin_round(traffic);
            AWAIT(emu_count("*", "retries_exceeded") > lost);
            emu_set("1/efa_0", "lose=0");
            traffic_await_round(traffic);
        }
        CHECK(has_event(near, "fault", "stopped answering") ||
              has_event(far, "fault", "stopped answering"));
        traffic_finish(traffic);
        end_fabric();
    }
}

static const char *expected;

static void connect_in_vain(void)
{
    char handle[NET_HANDLE_SIZE];
    void *sender;
    job_start();
    partner_hear(handle, sizeof handle);
    CHECK(job_try_connect(0, handle, &sender) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), expected);
    partner_meet();
}

static void listen_in_vain(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *receiver;
    job_start();
    OK(plugin_listen(&job, 0, handle, &listener));
    partner_tell(handle, sizeof handle);
    CHECK(job_try_accept(listener, &receiver) != NET_SUCCESS);
    partner_meet();
}

static void another_zone_and_a_closed_security_group_are_named(void)
{
    static const char *const faults[][2] = {{"subnet=1", "one availability zone"},
                                            {"network=1", "security group"}};
    for (size_t i = 0; i < COUNT(faults); i++) {
        emu_start("p5", "--set give_up=20ms");
        emu_set("1/*", "%s", faults[i][0]);
        START_DAEMONS(ONE_NIC, "peers.deadline=1s");
        expected = faults[i][1];
        pair_run(near, connect_in_vain, far, listen_in_vain);
        end_fabric();
    }
}

static void a_job_that_finds_no_queue_pair_is_told_who_has_them(void)
{
    emu_start("p5", NULL);
    START_DAEMONS(ONE_NIC, "peers.deadline=1s");
    struct traffic *first = traffic_start((struct traffic_plan){.nic = "efa_0"});
    emu_set("0/efa_0", "max_qp=%d", (int)emu_count("0/efa_0", "qps"));
    expected = "used up its queue pairs";
    pair_run(near, connect_in_vain, far, listen_in_vain);
    traffic_round(first);
    traffic_finish(first);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(writes_are_native_where_they_can_be_and_else_there_is_a_warning, needs_own_fabric),
        CASE_IF(the_other_fabric_has_native_writes_too, needs_efa_direct),
        CASE_IF(only_p5en_is_trusted_with_an_order_that_it_does_not_claim, needs_efa_direct),
        CASE_IF(gpu_memory_goes_straight_to_the_nic_and_outlives_a_kill, needs_efa_direct),
        CASE_IF(connections_to_one_peer_are_remade_with_no_fault, needs_own_fabric),
        CASE_IF(aborts_move_a_lasting_connection_once_and_another_jobs_never, needs_own_fabric),
        CASE_IF(a_job_pins_little_for_each_nic, needs_own_fabric),
        CASE_IF(a_cut_that_outlasts_the_nics_retries_is_survived_and_explained, needs_own_fabric),
        CASE_IF(another_zone_and_a_closed_security_group_are_named, needs_own_fabric),
        CASE_IF(a_job_that_finds_no_queue_pair_is_told_who_has_them, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
