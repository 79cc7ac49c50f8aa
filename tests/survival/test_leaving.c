/* Closing everything while others are frozen, and what a forked child is left with. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/integration/scene.h"
#include "tests/survival/tools.h"

enum {
    CONNECTIONS = 64
};

/* The promise is 3 s. This leaves room for a busy machine, and is far below the deadline. */
#define LONGEST_ABORT (12 * SECOND)

static bool own_daemon_freezes;

static void connect_and_wait(void)
{
    job_start();
    for (unsigned i = 0; i < CONNECTIONS; i++)
        job_connect(0);
    rank_pause();
}

/* Every other receiver has a receive posted. */
static void abort_everything(void)
{
    void *receivers[CONNECTIONS];
    struct buffer buffers[CONNECTIONS];
    job_start();
    for (unsigned i = 0; i < CONNECTIONS; i++) {
        buffers[i] = buffer_new(receivers[i] = job_accept(0), &shared_memory, 8 * KIB);
        if (i % 2)
            job_receive(receivers[i], &buffers[i], 0);
    }
    rank_pause();
    uint64_t began = clock_now();
    for (unsigned i = 0; i < CONNECTIONS; i++) {
        bool released = job.net.dereg_mr(receivers[i], buffers[i].region) == NET_SUCCESS;
        bool closed = job.net.close_recv(receivers[i]) == NET_SUCCESS;
        /* Only a daemon that may still write to the buffer is a reason to fail. */
        CHECK(own_daemon_freezes && i % 2 ? !released : released && closed);
    }
    plugin_finalize(&job);
    printf("# closing %d receivers took %.0f ms\n", CONNECTIONS, to_ms(clock_now() - began));
    fflush(stdout);
    CHECK(clock_now() - began < LONGEST_ABORT);
}

static void abort_beside(struct ferryd *frozen)
{
    struct pair pair = pair_start(near, connect_and_wait, far, abort_everything);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    ferryd_freeze(frozen);
    rank_resume(pair.receiver);
    rank_finish(pair.receiver);
    CHECK(kill(frozen->pid, SIGCONT) == 0);
    rank_kill(pair.sender);
    scene_settle();
}

static void an_abort_does_not_wait_for_a_frozen_peer(void)
{
    own_daemon_freezes = false;
    abort_beside(near);
}

static void an_abort_does_not_wait_for_a_frozen_daemon(void)
{
    own_daemon_freezes = true;
    abort_beside(far);
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void use_inherited(struct loop loop, const struct buffer *buffer, void *receive)
{
    void *request;
    struct buffer another = buffer_allocate(&shared_memory, KIB);
    assert_int_equal(job_try_send(loop.sender, buffer, 0, &request), NET_INVALID_USAGE);
    CHECK_SAYS(job_warning(), "forked child");
    assert_int_equal(job_try_wait(receive, NULL), NET_INVALID_USAGE);
    assert_int_equal(buffer_register(&another, loop.sender), NET_INVALID_USAGE);
    assert_int_equal(job.net.dereg_mr(loop.sender, buffer->region), NET_INVALID_USAGE);
    assert_int_equal(job.net.close_recv(loop.receiver), NET_INVALID_USAGE);
    assert_int_equal(plugin_finalize(&job), NET_INVALID_USAGE);
}

static void fork_with_connections(void)
{
    int status;
    job_load(0);
    unsigned descriptors = count_descriptors();
    job_start();
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &private_memory, 8 * KIB);
    struct buffer to = buffer_new(loop.receiver, &shared_memory, 8 * KIB);
    void *receive = job_receive(loop.receiver, &to, 0);
    pid_t child = child_fork();
    if (!child) {
        assert_int_equal(count_descriptors(), descriptors);
        use_inherited(loop, &from, receive);
        _exit(EXIT_SUCCESS);
    }
    AWAIT(child_has_ended(&child, &status));
    assert_int_equal(status, 0);
    job_wait(job_send(loop.sender, &from, 0));
    job_wait(receive);
    loop_carry(loop, &from, &to);
}

static void a_forked_child_holds_nothing_and_its_calls_fail(void)
{
    rank_run(near, fork_with_connections);
    scene_settle();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(an_abort_does_not_wait_for_a_frozen_peer),
        CASE(an_abort_does_not_wait_for_a_frozen_daemon),
        CASE(a_forked_child_holds_nothing_and_its_calls_fail),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
