/* Two rails: the emulator's, or the guest's two cables with FERRY_TEST_NEAR=rxe0,rxe2 and
 * FERRY_TEST_FAR=rxe1,rxe3. */
#include <stdio.h>

#include "tests/integration/scene.h"

enum {
    RAILS = 2,
    MTU = 4096,
};

static const struct stream bulk = {.count = 2, .sizes = (size_t[]){2 * MIB, MIB}, .depth = 1};

static uint64_t read_counter(const char *before, unsigned number, const char *after)
{
    char text[128];
    snprintf(text, sizeof text, "/sys/class/%s%u/%s", before, number, after);
    FILE *file = fopen(text, "re");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    return strtoull(text, NULL, 10);
}

/* Bytes from near to far, as the two NICs and their cable count them. */
struct counters {
    uint64_t sent, received, on_cable;
};

static struct counters read_counters(unsigned rail)
{
    if (emu_running()) {
        uint64_t written = emu_count(rail ? "0/mlx5_1" : "0/mlx5_0", "write*_bytes");
        return (struct counters){written, written, written};
    }
    return (struct counters){
        MTU * read_counter("infiniband/rxe", 2 * rail, "ports/1/hw_counters/sent_pkts"),
        MTU * read_counter("infiniband/rxe", 2 * rail + 1, "ports/1/hw_counters/rcvd_pkts"),
        read_counter("net/v", 2 * rail, "statistics/tx_bytes")};
}

static bool has_carried(unsigned rail, struct counters before, uint64_t bytes)
{
    struct counters now = read_counters(rail);
    return now.sent - before.sent >= bytes && now.received - before.received >= bytes &&
           now.on_cable - before.on_cable >= bytes;
}

static void the_nics_own_counters_show_the_bytes(void)
{
    struct counters used = read_counters(0), unused = read_counters(1);
    scene_stream(near, far, &bulk, NULL);
    AWAIT(has_carried(0, used, stream_bytes(&bulk)));
    CHECK(!has_carried(1, unused, 64 * KIB));
}

static int join_both_rails(void)
{
    struct net_properties_v12 one, both;
    int device, again, count;
    job_start();
    OK(plugin_make_vdevice(&job, (struct net_members_v12){RAILS, {0, 1}}, &device));
    OK(plugin_make_vdevice(&job, (struct net_members_v12){RAILS, {0, 1}}, &again));
    OK(job.net.devices(&count));
    CHECK(device == RAILS && again == device && count == RAILS + 1);
    CHECK(plugin_make_vdevice(&job, (struct net_members_v12){RAILS, {1, 1}}, &again) !=
          NET_SUCCESS);

    OK(plugin_properties(&job, 0, &one));
    OK(plugin_properties(&job, device, &both));
    assert_string_not_equal(one.name, both.name);
    assert_int_equal(both.speed_mbps, RAILS * one.speed_mbps);
    CHECK(both.members.count == RAILS && both.members.devices[1] == 1);
    return device;
}

static void send_on_both_rails(void)
{
    job_load(9);
    void *sender = job_connect(join_both_rails());
    OK(stream_send(sender, &bulk));
    OK(job.net.close_send(sender));
}

static void receive_on_both_rails(void)
{
    void *receiver = job_accept(join_both_rails());
    OK(stream_receive(receiver, &bulk));
    OK(job.net.close_recv(receiver));
    OK(plugin_finalize(&job));
}

static void a_joined_device_uses_both_rails(void)
{
    struct counters before[RAILS] = {read_counters(0), read_counters(1)};
    pair_run(near, send_on_both_rails, far, receive_on_both_rails);
    for (unsigned rail = 0; rail < RAILS; rail++)
        AWAIT(has_carried(rail, before[rail], stream_bytes(&bulk) * 2 / 5));
    scene_settle();
}

static void announce_once(unsigned done)
{
    if (done == 10)
        rank_announce();
}

static const struct stream endless = {
    .size_max = 32 * KIB, .is_over = rank_is_resumed, .on_progress = announce_once};

static void send_endlessly(void)
{
    stream_as_sender(&endless);
}

static void receive_endlessly(void)
{
    stream_as_receiver(&endless);
}

static void count_devices(void)
{
    int count;
    job_start();
    OK(job.net.devices(&count));
    assert_int_equal(count, ferryd_report(own_ferryd())->status->nics_usable);
    OK(plugin_finalize(&job));
}

static void set_rail(unsigned rail, bool up)
{
    char command[64];
    snprintf(command, sizeof command, "guest-link %s v%u", up ? "up" : "down", 2 * rail);
    if (emu_running())
        emu_set(rail ? "0/mlx5_1" : "0/mlx5_0", up ? "state=active" : "state=down");
    else
        CHECK(system(command) == 0);
}

static void a_daemon_that_restarts_in_a_flap_waits_for_its_ports(void)
{
    /* With no NIC named, nothing but its own judgement keeps it from TCP. */
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "nics.include=all");
    struct pair pair = pair_start(ferryd, send_endlessly, far, receive_endlessly);
    rank_await(pair.sender);
    bool roce = strcmp(ferryd_report(far)->status->fabric, "roce") == 0;
    /* In the guest it has both ends of each cable. */
    unsigned ports_per_rail = emu_running() ? 1 : 2;
    set_rail(0, false);
    set_rail(1, false);
    ferryd_kill(ferryd);
    const Ferry__Report *report = ferryd_report(ferryd_start(ferryd));
    assert_string_equal(report->status->fabric, roce ? "roce" : "infiniband");
    CHECK(!report->status->healthy && !report->status->nics_usable && !report->nics[0]->usable);
    CHECK_SAYS(report->nics[0]->reason, "down");

    set_rail(0, true);
    AWAIT(ferryd_stats(ferryd)->traffic->messages_sent > 50);
    rank_resume(pair.sender);
    pair_finish(pair);

    /* Ports that have never been up may have no cable: they are not offered, and are no fault. */
    AWAIT(ferryd_report(ferryd)->status->nics_usable == ports_per_rail);
    CHECK(ferryd_report(ferryd)->status->healthy);
    rank_run(ferryd, count_devices);
    set_rail(1, true);
    AWAIT(ferryd_report(ferryd)->status->nics_usable == RAILS * ports_per_rail);
    rank_run(ferryd, count_devices);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(the_nics_own_counters_show_the_bytes, needs_two_rails),
        CASE_IF(a_joined_device_uses_both_rails, needs_two_rails),
        CASE_IF(a_daemon_that_restarts_in_a_flap_waits_for_its_ports, needs_two_rails),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
