/* Limits, draining, reloading and the dial policy. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "proto/handle.h"
#include "proto/paths.h"
#include "tests/survival/bystander.h"
#include "tests/survival/raw.h"

static uint64_t last_event_id(void)
{
    const Ferry__Report *report = ferryd_report(near);
    return report->n_events ? report->events[report->n_events - 1]->id : 0;
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* Returns the event that came of it. */
static const Ferry__Event *reload(const char *settings)
{
    uint64_t before = last_event_id();
    write_file(near->config, settings);
    CHECK(kill(near->pid, SIGHUP) == 0);
    for (struct patience patience = {0}; patience_lasts(&patience);) {
        const Ferry__Report *report = ferryd_report(near);
        for (size_t i = 0; i < report->n_events; i++)
            if (report->events[i]->id > before && !report->events[i]->job)
                return report->events[i];
    }
    FAIL("the reload left no event");
}

static void prepare(void)
{
    static char path[sizeof near->dir + 16];
    near = FERRYD_NEW(NEAR, "engine.spin=50us");
    snprintf(path, sizeof path, "%s/ferryd.conf", near->dir);
    write_file(near->config = path, "");
    bystander_prepare();
}

/* While the rank sits at its limit, another user's new job is served. */
static void reach_limit(const char *setting, void (*body)(void))
{
    assert_string_equal(reload(setting)->kind, "reload");
    bystander_arrive();
    uint64_t refusals = ferryd_stats(near)->limit_refusals;
    struct rank *rank = rank_start(near, body);
    rank_await(rank);
    rank_run(near, talk_to_self);
    rank_resume(rank);
    rank_finish(rank);
    CHECK(strstr(setting, "message_size") || ferryd_stats(near)->limit_refusals > refusals);
    bystander_leave();
}

static void register_too_much(size_t size, unsigned count, const char *refusal)
{
    void *sender, *receiver;
    struct buffer held[8], extra = buffer_allocate(&private_memory, 2 * size);
    job_start_as(OTHER_USER);
    job_connect_to_self(&sender, &receiver);
    for (unsigned i = 0; i < count; i++)
        held[i] = buffer_new(sender, &shared_memory, size);
    CHECK(buffer_register(&extra, sender) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), refusal);
    rank_pause();
    buffer_free(&held[0]);
    OK(buffer_register(&extra, sender));
    buffer_free(&extra);
    for (unsigned i = 1; i < count; i++)
        buffer_free(&held[i]);
}

static void pin_too_much(void)
{
    register_too_much(2 * MIB, 2,
                      "user 64123 asked for 4194304 more while holding 4194304, but "
                      "limits.pinned_bytes is 6291456");
}

static void the_limit_on_pinned_bytes(void)
{
    reach_limit("limits.pinned_bytes = 6M", pin_too_much);
}

static void register_too_often(void)
{
    register_too_much(4 * KIB, 8,
                      "asked for 1 more while holding 8, but limits.registrations is 8");
}

static void the_limit_on_registrations(void)
{
    reach_limit("limits.registrations = 8", register_too_often);
}

static void listen_too_often(void)
{
    char handle[NET_HANDLE_SIZE];
    void *held, *extra;
    job_start_as(OTHER_USER);
    for (int i = 0; i < 8; i++)
        OK(plugin_listen(&job, 0, handle, &held));
    CHECK(plugin_listen(&job, 0, handle, &extra) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "asked for 1 more while holding 8, but limits.connections is 8");
    rank_pause();
    OK(job.net.close_listen(held));
    OK(plugin_listen(&job, 0, handle, &extra));
}

static void the_limit_on_connections(void)
{
    reach_limit("limits.connections = 8", listen_too_often);
}

static void call_too_often(void)
{
    static struct raw raws[5];
    child_become(OTHER_USER);
    for (int i = 0; i < 5; i++) {
        raws[i] = raw_connect(near, CLIENT_SOCKET);
        CHECK(i == 4 || raw_query(&raws[i])->kind_case == FERRY__REPLY__KIND_REPORT);
    }
    const char *refusal = raw_refusal(raw_hear(&raws[4]));
    CHECK_SAYS(refusal, "asked for 2 more while holding 8, but limits.fds is 8");
    rank_pause();
}

static void the_limit_on_fds(void)
{
    reach_limit("limits.fds = 8", call_too_often);
}

static void send_too_much(void)
{
    void *sender, *receiver;
    job_start();
    job_connect_to_self(&sender, &receiver);
    struct buffer message = buffer_new(sender, &shared_memory, MIB + 1);
    CHECK(job_try_wait(job_send(sender, &message, 0), NULL) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "1048577 bytes is over limits.message_size, 1048576 bytes");
    rank_pause();
    buffer_free(&message);
    OK(job.net.close_send(sender));
}

static void the_limit_on_message_size(void)
{
    reach_limit("limits.message_size = 1M", send_too_much);
}

/* The oldest stranger makes room, so that silence cannot lock real peers out. */
static void dial_too_often(void)
{
    static struct raw raws[5];
    for (int i = 0; i < 5; i++)
        raws[i] = raw_dial(near);
    AWAIT(raw_is_cut_off(&raws[0]));
    rank_pause();
}

static void the_limit_on_strangers(void)
{
    reach_limit("limits.strangers = 4", dial_too_often);
}

/* The daemon is shown a vm.max_map_count of 16. */
static void one_user_cannot_use_up_the_daemons_mappings(void)
{
    const char *real = "/proc/sys/vm/max_map_count";
    char shown[sizeof near->dir + 16];
    struct ferryd *ferryd = FERRYD_NEW(NEAR);
    snprintf(shown, sizeof shown, "%s/shown", ferryd->dir);
    write_file(shown, "16\n");
    CHECK(take_own_mounts() && mount(shown, real, NULL, MS_BIND, NULL) == 0);
    ferryd_start(ferryd);
    CHECK(umount(real) == 0);
    struct rank *rank = rank_start(ferryd, register_too_often);
    rank_await(rank);
    rank_resume(rank);
    rank_finish(rank);
}

static void set_draining(bool on)
{
    struct raw raw = raw_connect(near, ADMIN_SOCKET);
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    drain.on = on;
    const Ferry__Reply *reply = raw_ask(&raw, RAW_REQUEST(DRAIN, drain, &drain), NULL, 0);
    assert_int_equal(reply->report->status->draining, on);
    raw_close(&raw);
}

static void be_turned_away(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener;
    job_start();
    CHECK(plugin_listen(&job, 0, handle, &listener) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "draining");
}

static void restart(void)
{
    ferryd_kill(near);
    ferryd_start(near);
    bystander_check();
}

static void draining_refuses_only_new_jobs_and_outlasts_a_restart(void)
{
    reload("");
    bystander_arrive();
    set_draining(true);
    rank_run(near, be_turned_away);
    restart();
    rank_run(near, be_turned_away);
    set_draining(false);
    rank_run(near, talk_to_self);
    restart();
    rank_run(near, talk_to_self);
    bystander_leave();
}

static void a_reload_is_taken_whole_or_not_at_all(void)
{
    bystander_arrive();
    const Ferry__Event *event = reload("nics.expected = 5\nnics.expceted = 5");
    CHECK_SAYS(event->text, "keeping the old settings");
    CHECK_SAYS(event->text, "ferryd.conf:2");
    CHECK(ferryd_report(near)->status->healthy);

    event = reload("nics.expected = 5\nengine.workers = 7");
    CHECK_SAYS(event->text, "need a restart: engine.workers");
    const Ferry__Status *status = ferryd_report(near)->status;
    CHECK(!status->healthy && status->workers != 7);

    assert_string_equal(reload("")->text, "reloaded the settings");
    CHECK(ferryd_report(near)->status->healthy);
    bystander_leave();
}

static uint16_t own_port;
static const char *forbidding_key;

static void aim_at_own_listener(void)
{
    struct handle handle;
    void *listener, *sender;
    job_start();
    OK(plugin_listen(&job, 0, &handle, &listener));
    handle.port = own_port;
    if (!forbidding_key) {
        OK(plugin_connect(&job, 0, &handle, &sender));
        rank_pause();
        return;
    }
    assert_int_equal(job_try_connect(0, &handle, &sender), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "may not dial 127.0.0.1");
    CHECK_SAYS(job_warning(), forbidding_key);
}

static void the_daemon_dials_only_what_its_settings_allow(void)
{
    char settings[80];
    struct pollfd listener = {listen_on_loopback(&own_port), POLLIN, 0};
    reload("peers.allow = 127.0.0.2/32");
    forbidding_key = "peers.allow";
    rank_run(near, aim_at_own_listener);

    snprintf(settings, sizeof settings, "peers.ports = 1024-%u", own_port - 1);
    reload(settings);
    forbidding_key = "peers.ports";
    rank_run(near, aim_at_own_listener);
    CHECK(poll(&listener, 1, 0) == 0);

    snprintf(settings, sizeof settings, "peers.allow = 127.0.0.1/32\npeers.ports = %u", own_port);
    reload(settings);
    forbidding_key = NULL;
    struct rank *rank = rank_start(near, aim_at_own_listener);
    CHECK(poll(&listener, 1, patience_ms()) == 1);
    rank_resume(rank);
    rank_finish(rank);
    /* It stays open, since the daemon goes on dialling it to say that the job has gone. */
}

static void the_debug_log_follows_a_connections_states(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "log.level=debug");
    rank_run(ferryd, talk_to_self);
    AWAIT(strstr(ferryd_log(ferryd), "closing -> closed"));
    CHECK_SAYS(ferryd_log(ferryd), "epoch 1): offered -> planned");
    CHECK_SAYS(ferryd_log(ferryd), "epoch 1): proving -> running");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(the_debug_log_follows_a_connections_states),
        CASE_IF(the_limit_on_pinned_bytes, needs_root),
        CASE_IF(the_limit_on_registrations, needs_root),
        CASE_IF(the_limit_on_connections, needs_root),
        CASE_IF(the_limit_on_fds, needs_root),
        CASE_IF(one_user_cannot_use_up_the_daemons_mappings, needs_mounts),
        CASE(the_limit_on_message_size),
        CASE(the_limit_on_strangers),
        CASE(draining_refuses_only_new_jobs_and_outlasts_a_restart),
        CASE(a_reload_is_taken_whole_or_not_at_all),
        CASE(the_daemon_dials_only_what_its_settings_allow),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
