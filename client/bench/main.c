#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/bench/channel.h"
#include "client/bench/puts.h"
#include "client/bench/report.h"
#include "client/bench/watchdog.h"

/* This process's part in the run. */
struct role {
    enum side sides;
    int channel;
    pid_t child;
};

/* Some plugins take a socket or more for each connection. */
static void raise_fd_limit(void)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_NOFILE, &limit)) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static struct role fork_second_side(struct options *options)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
        fail("cannot make a socket pair: %s", strerror(errno));
    pid_t child = fork();
    if (child < 0)
        fail("cannot fork: %s", strerror(errno));
    if (child) {
        close(pair[1]);
        return (struct role){SIDE_FIRST, pair[0], child};
    }

    close(pair[0]);
    if (options->second_runtime_dir)
        setenv("FERRY_RUNTIME_DIR", options->second_runtime_dir, 1);
    /* The parent counts the watched processes. */
    options->watch.count = 0;
    return (struct role){SIDE_SECOND, pair[1], 0};
}

static struct role take_role(struct options *options)
{
    struct role role = {SIDE_BOTH, -1, 0};
    if (options->mode == MODE_FORK)
        role = fork_second_side(options);
    /* Its thread would not survive the fork. */
    watchdog_start(options->timeout_ns);
    if (options->mode == MODE_LISTEN)
        role = (struct role){SIDE_SECOND, channel_accept(options->address), 0};
    if (options->mode == MODE_CONNECT)
        role = (struct role){SIDE_FIRST, channel_dial(options->address), 0};
    return role;
}

static void run_puts(struct session *session, struct report *report)
{
    struct puts *puts = puts_open(session);
    report_begin_puts(report);
    for (unsigned i = 0; i < session->plan.sizes.count; i++) {
        size_t size = session->plan.sizes.bytes[i];
        struct measurement latency = puts_measure_latency(puts, size);
        report_size(report, size, latency, puts_measure_bandwidth(puts, size));
    }
    puts_close(puts);
}

static void run_tests(struct session *session, struct report *report)
{
    const struct plan *plan = &session->plan;
    for (unsigned i = 0; i < plan->sizes.count; i++) {
        size_t size = plan->sizes.bytes[i];
        struct measurement latency = {0}, bandwidth = {0};
        if (plan->tests & TEST_LATENCY)
            latency = measure_latency(session, size);
        if (plan->tests & TEST_BANDWIDTH)
            bandwidth = measure_bandwidth(session, size);
        report_size(report, size, latency, bandwidth);
    }
    if (plan->tests & TEST_PUT)
        run_puts(session, report);
    if (plan->tests & TEST_REGISTRATION)
        report_registration(report, measure_registration(session));
    if (plan->tests & TEST_IDLE)
        report_idle(report, measure_idle(session));
}

int main(int argc, char **argv)
{
    struct options options;
    options_parse(&options, argc, argv);
    raise_fd_limit();
    struct role role = take_role(&options);

    struct session session;
    struct report report;
    session_open(&session, &options, role.sides, role.channel);
    report_begin(&report, &session);
    run_tests(&session, &report);
    session_close(&session);

    int status;
    if (role.child && (TEMP_FAILURE_RETRY(waitpid(role.child, &status, 0)) < 0 || status))
        fail("the second process failed");
    report_end(&report);
    return EXIT_SUCCESS;
}
