/* A daemon that lacks something says so, and is healthy again once it has it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/paths.h"
#include "tests/survival/raw.h"

static struct ferryd *ferryd;

static bool has_problem(const char *text)
{
    const Ferry__Status *status = ferryd_report(ferryd)->status;
    for (size_t i = 0; i < status->n_problems; i++)
        if (strstr(status->problems[i], text))
            return !status->healthy;
    return false;
}

static void expect_lack(const char *text)
{
    AWAIT(has_problem(text));
    CHECK(has_event(ferryd, "lack", text));
    AWAIT(strstr(ferryd_log(ferryd), text));
}

static void expect_recovery(void)
{
    AWAIT(ferryd_report(ferryd)->status->healthy);
    CHECK(has_event(ferryd, "lack_over", "again"));
}

/* Returns the limit that it had. Only its own user is sure to be allowed. */
static rlim_t set_limit(enum __rlimit_resource resource, rlim_t soft)
{
    struct rlimit old;
    CHECK(prlimit(ferryd->pid, resource, NULL, &old) == 0);
    CHECK(prlimit(ferryd->pid, resource, &(struct rlimit){soft, old.rlim_max}, NULL) == 0);
    return old.rlim_cur;
}

static void expect_mapping(bool mapped)
{
    uint64_t before = ferryd_stats(ferryd)->ways->host_mapped;
    rank_run(ferryd, talk_to_self);
    assert_int_equal(ferryd_stats(ferryd)->ways->host_mapped - before, mapped ? 2 : 0);
    assert_int_equal(ferryd_report(ferryd)->status->maps_host_memory, mapped);
}

static void a_lost_or_hung_mapping_helper(void)
{
    ferryd = FERRYD_RUN(NEAR, "gpu.mode=off");
    pid_t helper = first_child_of(ferryd->pid), opener = first_child_of(helper);
    CHECK(helper && opener);
    /* Its children are replaced. */
    CHECK(kill(opener, SIGSTOP) == 0);
    expect_mapping(true);
    CHECK(kill(opener, SIGKILL) == 0);
    AWAIT(first_child_of(helper) != opener);
    CHECK((opener = first_child_of(helper)) && kill(opener, SIGKILL) == 0);
    expect_mapping(true);

    CHECK(kill(helper, SIGSTOP) == 0);
    expect_lack("does not answer");
    expect_mapping(false);
    CHECK(kill(helper, SIGCONT) == 0);
    expect_recovery();
    expect_mapping(true);

    CHECK(kill(helper, SIGKILL) == 0);
    expect_lack("the mapping helper has died");
    expect_mapping(false);
}

static const char *reason;

static void be_refused(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener;
    job_start();
    CHECK(plugin_listen(&job, 0, handle, &listener) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), reason);
}

static void open_an_endpoint_too_late(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *sender;
    job_start();
    OK(plugin_listen(&job, 0, handle, &listener));
    rank_pause();
    CHECK(job_try_connect(0, handle, &sender) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "short of file descriptors");
}

static void a_lack_of_descriptors(void)
{
    static struct raw callers[64];
    ferryd = FERRYD_RUN(NEAR, "peers.deadline=1s");
    struct rank *running = rank_start(ferryd, open_an_endpoint_too_late);
    rank_await(running);
    rlim_t plenty = set_limit(RLIMIT_NOFILE, ferryd_stats(ferryd)->open_fds + 12);
    reason = "short of file descriptors";
    rank_run(ferryd, be_refused);

    /* Silent callers take every last one, and all of the reserve that they may. */
    for (unsigned i = 0; i < 64; i++)
        callers[i] = raw_connect(ferryd, CLIENT_SOCKET);
    expect_lack("short of file descriptors");
    rank_resume(running);
    AWAIT(has_event(ferryd, "error", "short of file descriptors"));
    rank_finish(running);
    for (unsigned i = 0; i < 64; i++)
        raw_close(&callers[i]);

    set_limit(RLIMIT_NOFILE, plenty);
    expect_recovery();
    rank_run(ferryd, talk_to_self);
}

static void a_lack_of_memory(void)
{
    ferryd = FERRYD_RUN(NEAR);
    rank_run(ferryd, talk_to_self);
    ferryd_await_idle(ferryd);
    rlim_t plenty = set_limit(RLIMIT_AS, process_status(ferryd->pid, "VmSize:", 10) * KIB + MIB);
    expect_lack("short of memory");
    reason = "short of memory";
    rank_run(ferryd, be_refused);
    set_limit(RLIMIT_AS, plenty);
    expect_recovery();
}

static bool lower_locked_memory(void)
{
    child_become(OTHER_USER);
    set_limit(RLIMIT_MEMLOCK, 64 * KIB);
    return true;
}

static bool raise_locked_memory(void)
{
    child_become(OTHER_USER);
    set_limit(RLIMIT_MEMLOCK, 8 * MIB);
    return true;
}

static void a_lack_of_locked_memory(void)
{
    ferryd = FERRYD_NEW(NEAR);
    ferryd->user = OTHER_USER;
    CHECK(ferryd_report(ferryd_start(ferryd))->status->healthy);
    CHECK(would_succeed(lower_locked_memory));
    expect_lack("short of locked memory");
    CHECK(would_succeed(raise_locked_memory));
    expect_recovery();
}

static const char *needs_rdma(void)
{
    return ferryd_on_tcp() ? "needs an RDMA NIC" : needs_root();
}

static void a_full_runtime_directory(void)
{
    char filler[sizeof ferryd->dir + 8];
    ferryd = FERRYD_NEW(NEAR);
    CHECK(take_own_mounts() && mount("none", ferryd->dir, "tmpfs", 0, "size=64k") == 0);
    ferryd_start(ferryd);
    snprintf(filler, sizeof filler, "%s/filler", ferryd->dir);
    int fd = open(filler, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(fd, filler, sizeof filler) > 0) {
    }
    close(fd);
    expect_lack("on a full disk");

    /* What could not be saved meanwhile is saved afterwards. */
    struct raw raw = raw_connect(ferryd, ADMIN_SOCKET);
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    drain.on = true;
    raw_ask(&raw, RAW_REQUEST(DRAIN, drain, &drain), NULL, 0);
    raw_close(&raw);
    CHECK(unlink(filler) == 0);
    expect_recovery();
    ferryd_kill(ferryd);
    CHECK(ferryd_report(ferryd_start(ferryd))->status->draining);
    ferryd_stop(ferryd);
    CHECK(umount2(ferryd->dir, MNT_DETACH) == 0);
}

static const char *needs_tcp_and_mapping(void)
{
    return needs_tcp() ?: needs_mapping();
}

/* A sanitizer needs descriptors and address space of its own. */
static const char *needs_tcp_and_no_sanitizer(void)
{
    return needs_tcp() ?: needs_no_sanitizer();
}

static const char *needs_tcp_and_mounts(void)
{
    return needs_tcp() ?: needs_mounts();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(a_lost_or_hung_mapping_helper, needs_tcp_and_mapping),
        CASE_IF(a_lack_of_descriptors, needs_tcp_and_no_sanitizer),
        CASE_IF(a_lack_of_memory, needs_tcp_and_no_sanitizer),
        CASE_IF(a_lack_of_locked_memory, needs_rdma),
        CASE_IF(a_full_runtime_directory, needs_tcp_and_mounts),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
