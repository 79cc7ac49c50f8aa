/* Daemons that die, freeze or stay away under checked traffic.
 *
 * usage: test_kills [--kills N] [--seed N] [--only-astray 1] [CASE...] */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/survival/load.h"
#include "tests/survival/tools.h"

enum blow {
    BLOW_ONE,
    BLOW_BOTH,
    /* SIGTERM, as in an upgrade. */
    BLOW_GENTLE,
    /* Its successor is killed too, while it starts or while connections resume. */
    BLOW_TWICE,
    /* The other daemon is frozen, so the dead one's data lands only after its successor is up. */
    BLOW_WITH_DATA_QUEUED,
    /* The emulated NIC holds writes back, and they arrive after the connections have resumed. */
    BLOW_WITH_WRITES_ASTRAY,
};

static const enum blow blows[] = {
    BLOW_ONE,   BLOW_WITH_DATA_QUEUED,  BLOW_BOTH, BLOW_ONE, BLOW_GENTLE,
    BLOW_TWICE, BLOW_WITH_WRITES_ASTRAY};
static unsigned kills_wanted, kills;
static bool only_astray;
static struct ferryd *daemons[2];
static struct load *load;

static void sleep_up_to(uint64_t duration)
{
    usleep((unsigned)((uint64_t)random() % (duration / MICROSECOND + 1)));
}

static void kill_daemon(struct ferryd *ferryd)
{
    int status;
    if (child_has_ended(&ferryd->pid, &status))
        FAIL("a daemon ended by itself, with status %d", status);
    ferryd_kill(ferryd);
    kills++;
}

/* Returns when the last new daemon was started, or 0 if the pause says nothing about it. */
static uint64_t strike(enum blow blow, enum side side, uint64_t usual_pause)
{
    struct ferryd *victim = daemons[side], *other = daemons[!side];
    if (blow == BLOW_WITH_DATA_QUEUED) {
        CHECK(kill(other->pid, SIGSTOP) == 0);
        sleep_up_to(10 * MILLISECOND);
    }
    bool holds_writes = blow == BLOW_WITH_WRITES_ASTRAY && emu_running();
    if (holds_writes) {
        emu_set("*", "stray=%ums hold=forever", (unsigned)to_ms(2 * usual_pause));
        clock_sleep_ms(10);
    }
    if (blow == BLOW_GENTLE)
        ferryd_stop(victim);
    else
        kill_daemon(victim);
    if (holds_writes)
        emu_set("*", "hold=0");
    if (blow == BLOW_BOTH) {
        sleep_up_to(2 * MILLISECOND);
        kill_daemon(other);
        ferryd_spawn(other);
    } else if (blow == BLOW_TWICE) {
        ferryd_spawn(victim);
        sleep_up_to(usual_pause);
        kill_daemon(victim);
    }
    load_mark(load);
    uint64_t started = clock_now();
    ferryd_spawn(victim);
    if (blow != BLOW_WITH_DATA_QUEUED)
        return started;
    AWAIT(ferryd_report(ferryd_start(victim))->status->connections);
    CHECK(kill(other->pid, SIGCONT) == 0);
    return 0;
}

static void print_pauses(const char *until, uint64_t *pauses, unsigned count)
{
    sort_times(pauses, count);
    printf("# from the new daemon's start until %s: median %.0f ms, 99%% %.0f ms, most %.0f ms\n",
           until, to_ms(pauses[count / 2]), to_ms(pauses[count * 99 / 100]),
           to_ms(pauses[count - 1]));
}

static void jobs_outlive_random_kills(void)
{
    uint64_t *first = test_calloc(2 * kills_wanted, sizeof *first);
    uint64_t *until_all = test_calloc(2 * kills_wanted, sizeof *until_all);
    unsigned rounds = 0, timed = 0;
    for (enum side side = NEAR; side <= FAR; side++)
        daemons[side] = FERRYD_RUN(side, "engine.workers=2",
                                   ferryd_on_tcp() ? "engine.chunk=64K" : "engine.chunk=8K",
                                   "engine.spin=50us");
    load = load_start(
        daemons[NEAR], daemons[FAR],
        (struct load_plan){EVERY_STRAND, .rest_us = getenv("FERRY_IN_GUEST") ? 20000 : 0});
    for (; kills < kills_wanted; rounds++) {
        sleep_up_to(30 * MILLISECOND);
        enum blow blow =
            only_astray ? BLOW_WITH_WRITES_ASTRAY : blows[rounds % (sizeof blows / sizeof *blows)];
        uint64_t usual_pause = timed ? until_all[timed - 1] : 0;
        uint64_t started = strike(blow, random() % 2 ? FAR : NEAR, usual_pause);
        struct recovery recovery = load_await(load);
        first[timed] = recovery.first - started;
        until_all[timed] = recovery.last - started;
        timed += started != 0;
        if (blow == BLOW_WITH_WRITES_ASTRAY && emu_running())
            clock_sleep_ms((unsigned)to_ms(2 * usual_pause));
        /* A closing receiver may wait 2 s for a sender that has gone, and anew after each kill. */
        if (rounds % 16 == 15)
            load_await_brief(load);
    }
    load_finish(load);
    const Ferry__Status *status = ferryd_report(daemons[NEAR])->status;
    printf("# %u kills in %u rounds, on %s\n", kills, rounds, status->fabric);
    print_pauses("traffic flows", first, timed);
    print_pauses("every connection does", until_all, timed);
    test_free(first);
    test_free(until_all);
}

static void check_error(enum side side, const char *error)
{
    CHECK_SAYS(error, side == NEAR ? "ferryd" : "no recovery within 2.0 s");
}

static bool try_to_listen(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener;
    if (plugin_listen(&job, 0, handle, &listener) != NET_SUCCESS)
        return false;
    OK(job.net.close_listen(listener));
    return true;
}

static void lose_the_daemon_and_carry_on(void)
{
    void *sender, *receiver;
    job_start();
    job_connect_to_self(&sender, &receiver);
    struct buffer buffer = buffer_new(receiver, &shared_memory, 64 * KIB);
    void *receive = job_receive(receiver, &buffer, 0);
    rank_announce();
    CHECK(job_try_wait(receive, NULL) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "ferryd");
    /* What these return depends on whether the daemon is known to be dead; they must return. */
    job.net.dereg_mr(receiver, buffer.region);
    job.net.close_recv(receiver);
    job.net.close_send(sender);
    plugin_finalize(&job);
    rank_pause();

    job_start();
    AWAIT(try_to_listen());
    exchange_with_self();
}

static void outlast_the_deadline(int signal_number)
{
    struct ferryd *near = FERRYD_NEW(NEAR, "peers.deadline=2s");
    struct ferryd *far = FERRYD_NEW(FAR, "peers.deadline=2s");
    ferryd_spawn(far);
    load = load_start(ferryd_start(near), ferryd_start(far),
                      (struct load_plan){.kinds = STRAND_SHADOWED, .rest_us = 1000});
    struct rank *rank = rank_start(near, lose_the_daemon_and_carry_on);
    rank_await(rank);
    CHECK(kill(near->pid, signal_number) == 0);
    load_expect_errors(load, check_error);
    rank_await(rank);

    if (signal_number == SIGKILL)
        ferryd_await_exit(near);
    else
        CHECK(kill(near->pid, SIGCONT) == 0);
    ferryd_start(near);
    rank_resume(rank);
    rank_finish(rank);
    ferryd_await_idle(near);
    ferryd_await_idle(far);
}

static void an_absent_daemon_gives_errors_and_a_new_one_serves(void)
{
    outlast_the_deadline(SIGKILL);
}

static void a_frozen_daemon_gives_errors_and_serves_once_thawed(void)
{
    outlast_the_deadline(SIGSTOP);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(jobs_outlive_random_kills),
        CASE(an_absent_daemon_gives_errors_and_a_new_one_serves),
        CASE(a_frozen_daemon_gives_errors_and_serves_once_thawed),
    };
    (void)argc;
    kills_wanted = take_option(argv, "--kills", 16);
    only_astray = take_option(argv, "--only-astray", 0);
    srandom(take_option(argv, "--seed", 1));
    return HARNESS_RUN(argv, NULL, cases);
}
