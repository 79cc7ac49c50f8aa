/* A user or a log reader that asks for much and takes nothing costs only so much. */
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/server/offload.h"
#include "proto/paths.h"
#include "tests/survival/raw.h"

enum {
    LISTENERS = 5000,
    SOCKETS = 400,
    JOBS = 300,
};

static uint64_t memory_of(const struct ferryd *ferryd)
{
    return process_status(ferryd->pid, "RssAnon:", 10) * KIB;
}

static void expect_every_listener(const Ferry__Report *report)
{
    assert_int_equal(report->n_connections, LISTENERS);
    for (size_t i = 1; i < LISTENERS; i++)
        CHECK(report->connections[i]->id > report->connections[i - 1]->id);
}

static void ask_and_read_late(void)
{
    static struct raw raws[SOCKETS];
    unsigned refused = 0;
    child_become(OTHER_USER);
    struct raw owner = raw_join(own_ferryd());
    raw_listen(&owner, LISTENERS);
    rank_pause();
    for (unsigned i = 0; i < SOCKETS; i++) {
        raws[i] = raw_connect(own_ferryd(), CLIENT_SOCKET);
        raw_request_connections(&raws[i]);
    }
    for (unsigned i = 0; i < SOCKETS; i++)
        CHECK(poll(&(struct pollfd){raws[i].socket, POLLIN, 0}, 1, patience_ms()) == 1);
    rank_pause();

    for (unsigned i = 0; i < SOCKETS; i++) {
        const Ferry__Reply *reply = raw_hear(&raws[i]);
        if (reply->kind_case == FERRY__REPLY__KIND_REPORT)
            expect_every_listener(reply->report);
        else
            refused += strstr(raw_refusal(reply), "too many reports unread") != NULL;
        frame_reader_clear(&raws[i].reader);
    }
    assert_in_range(refused, 1, SOCKETS - 1);
    raw_request_connections(&raws[SOCKETS - 1]);
    expect_every_listener(raw_hear(&raws[SOCKETS - 1])->report);
    raw_close(&raws[SOCKETS - 1]);
    raw_close(&owner);
}

static void unread_reports_take_bounded_memory(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR);
    struct rank *rank = rank_start(ferryd, ask_and_read_late);
    rank_await(rank);
    uint64_t before = memory_of(ferryd);
    rank_resume(rank);
    rank_await(rank);
    /* ASan holds freed memory back. */
    if (!SANITIZED)
        assert_in_range(memory_of(ferryd), 0, before + 16 * MIB);
    expect_every_listener(ferryd_report(ferryd));
    rank_run(ferryd, talk_to_self);
    rank_resume(rank);
    rank_finish(rank);
}

static void jobs_that_end_during_a_report_are_listed_once(void)
{
    static struct raw jobs[JOBS];
    struct ferryd *ferryd = FERRYD_RUN(NEAR);
    for (unsigned i = 0; i < JOBS; i++) {
        jobs[i] = raw_join(ferryd);
        raw_listen(&jobs[i], 8);
    }
    /* Fewer than the daemon remembers, from both ends of the list. */
    for (unsigned i = 0; i < JOBS / 10; i++) {
        bool listed[JOBS + 1] = {0};
        raw_close(&jobs[i]);
        raw_close(&jobs[JOBS - 1 - i]);
        const Ferry__Report *report = ferryd_report(ferryd);
        assert_int_equal(report->n_jobs, JOBS);
        for (size_t at = 0; at < JOBS; listed[report->jobs[at++]->id] = true)
            CHECK(report->jobs[at]->id <= JOBS && !listed[report->jobs[at]->id]);
    }
    for (unsigned i = JOBS / 10; i < JOBS - JOBS / 10; i++)
        raw_close(&jobs[i]);
}

/* Starts it with a full pipe for its log, and returns the pipe. */
static int start_with_stuck_log(struct ferryd *ferryd)
{
    char path[sizeof ferryd->dir + 8], filler[512];
    snprintf(path, sizeof path, "%s/log", ferryd->dir);
    CHECK(mkfifo(path, 0600) == 0);
    int pipe = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    memset(filler, '\n', sizeof filler);
    while (write(pipe, filler, sizeof filler) > 0) {
    }
    ferryd_spawn(ferryd);
    char stderr_path[32], target[sizeof path] = "";
    snprintf(stderr_path, sizeof stderr_path, "/proc/%d/fd/2", ferryd->pid);
    AWAIT(readlink(stderr_path, target, sizeof target - 1) > 0 && strcmp(target, path) == 0);
    CHECK(unlink(path) == 0);
    return pipe;
}

/* Reads the log until the daemon has exited, which it must do with `status`. */
static const char *read_log_to_the_end(struct ferryd *ferryd, int pipe, int status)
{
    static char text[MIB];
    size_t length = 0;
    int exited_with;
    struct patience patience = {0};
    for (bool ended = false; !ended; CHECK(patience_lasts(&patience))) {
        ended = child_has_ended(&ferryd->pid, &exited_with);
        for (ssize_t got; (got = read(pipe, text + length, sizeof text - 1 - length)) > 0;)
            length += (size_t)got;
    }
    text[length] = '\0';
    close(pipe);
    assert_int_equal(exited_with, status);
    return text;
}

/* Each change logs a line. */
static void toggle_drain(struct ferryd *ferryd, unsigned times)
{
    struct raw raw = raw_connect(ferryd, ADMIN_SOCKET);
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    while (times--) {
        drain.on = !drain.on;
        raw_ask(&raw, RAW_REQUEST(DRAIN, drain, &drain), NULL, 0);
    }
    raw_close(&raw);
}

static unsigned count_of(const char *text, const char *part)
{
    unsigned count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void a_stuck_log_holds_up_nothing_and_its_loss_is_counted(void)
{
    enum {
        LINES = 1000
    };
    struct ferryd *ferryd = FERRYD_NEW(NEAR);
    int pipe = start_with_stuck_log(ferryd);
    toggle_drain(ferryd_start(ferryd), LINES);
    rank_run(ferryd, talk_to_self);

    /* An exit waits for a reader that comes back. */
    CHECK(kill(ferryd->pid, SIGTERM) == 0);
    char socket[sizeof ferryd->dir + sizeof ADMIN_SOCKET];
    snprintf(socket, sizeof socket, "%s/" ADMIN_SOCKET, ferryd->dir);
    AWAIT(access(socket, F_OK) != 0);
    const char *text = read_log_to_the_end(ferryd, pipe, 0);
    unsigned long left_out = 0;
    for (const char *at = text; (at = strstr(at, "warning: ")); at++)
        left_out += strtoul(at + strlen("warning: "), NULL, 10);
    assert_int_equal(count_of(text, "new jobs are") + left_out, LINES);
}

static void a_fatal_error_waits_for_the_log(void)
{
    uint16_t port;
    char setting[48];
    int taken = listen_on_loopback(&port);
    snprintf(setting, sizeof setting, "metrics.listen=127.0.0.1:%u", port);
    struct ferryd *ferryd = FERRYD_NEW(NEAR, setting);
    int pipe = start_with_stuck_log(ferryd);
    clock_sleep_ms(300);
    const char *text = read_log_to_the_end(ferryd, pipe, 1);
    CHECK_SAYS(text, "cannot serve metrics");
    close(taken);
}

static sem_t gate;
static unsigned items_done;

static void wait_at_gate(struct work_item *item)
{
    if (*item->user == OTHER_USER)
        sem_wait(&gate);
}

static void count_item(struct work_item *item)
{
    (void)item;
    items_done++;
}

static void one_users_stuck_work_holds_up_no_other(void)
{
    enum {
        STUCK = 4 * OFFLOAD_THREADS_PER_USER
    };
    static const uid_t users[] = {OTHER_USER, OTHER_USER + 1};
    static struct work_item items[STUCK + 1];
    static struct mailbox mailbox;
    struct offload *offload = offload_start(&mailbox, &(struct error){0});
    sem_init(&gate, 0, 0);
    for (unsigned i = 0; i <= STUCK; i++) {
        items[i] = (struct work_item){wait_at_gate, count_item, &users[i == STUCK]};
        offload_submit(offload, &items[i]);
    }
    AWAIT(mailbox_run(&mailbox) && items_done == 1);
    assert_in_range(process_status(getpid(), "Threads:", 10), 1, OFFLOAD_THREADS_PER_USER + 3);
    for (unsigned i = 0; i < STUCK; i++)
        sem_post(&gate);
    AWAIT(mailbox_run(&mailbox) && items_done == STUCK + 1);
    offload_stop(offload);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(unread_reports_take_bounded_memory, needs_root),
        CASE(jobs_that_end_during_a_report_are_listed_once),
        CASE(a_stuck_log_holds_up_nothing_and_its_loss_is_counted),
        CASE(a_fatal_error_waits_for_the_log),
        CASE(one_users_stuck_work_holds_up_no_other),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
