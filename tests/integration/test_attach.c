/* A job that finds no daemon, the wrong daemon or the wrong peer. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/frame.h"
#include "common/topology/nic.h"
#include "proto/handle.h"
#include "proto/paths.h"
#include "proto/version.h"
#include "tests/integration/scene.h"

static const char *expected;

static void fail_loudly(void)
{
    char handle[NET_HANDLE_SIZE] = {0};
    struct net_properties_v12 device;
    void *comm;
    int count;
    setenv("FERRY_TIMEOUT", "0.05", 1);
    /* If any of these three failed, NCCL would take sockets in silence. */
    job_start();
    CHECK_SAYS(job_warning(), expected);
    OK(job.net.devices(&count));
    assert_int_equal(count, 1);
    OK(plugin_properties(&job, 0, &device));

    CHECK(plugin_listen(&job, 0, handle, &comm) != NET_SUCCESS && !comm);
    CHECK(plugin_connect(&job, 0, handle, &comm) != NET_SUCCESS && !comm);
    CHECK_SAYS(job_warning(), expected);
    OK(plugin_finalize(&job));
}

static void no_socket_is_an_error_that_names_the_path(void)
{
    char text[128];
    struct ferryd *absent = FERRYD_NEW(NEAR);
    snprintf(text, sizeof text, "no ferryd socket at %s/" CLIENT_SOCKET, absent->dir);
    expected = text;
    rank_run(absent, fail_loudly);
    expected = NULL;
}

static void a_stale_socket_is_told_apart(void)
{
    struct ferryd *dead = FERRYD_RUN(NEAR);
    ferryd_kill(dead);
    expected = "is stale";
    rank_run(dead, fail_loudly);
}

static void fall_back(void)
{
    setenv("FERRY_TIMEOUT", "0", 1);
    setenv("FERRY_FALLBACK", "1", 1);
    for (int version = NET_VERSION_OLDEST; version <= NET_VERSION_NEWEST; version++) {
        job_load(version);
        assert_int_equal(job_init(), NET_SYSTEM_ERROR);
        CHECK_SAYS(job_warning(), "no ferryd socket");
    }
}

static void a_job_may_allow_the_fallback(void)
{
    rank_run(FERRYD_NEW(NEAR), fall_back);
}

static void wait_for_a_daemon(void)
{
    job_load(0);
    rank_announce();
    job_start();
    assert_string_equal(job_warning(), "");
    loop_close(loop_open());
    OK(plugin_finalize(&job));
}

static void a_late_daemon_is_waited_for(void)
{
    struct ferryd *late = FERRYD_NEW(NEAR);
    struct rank *rank = rank_start(late, wait_for_a_daemon);
    rank_await(rank);
    usleep(100000);
    ferryd_start(late);
    rank_finish(rank);
}

static void say(int socket, const ProtobufCMessage *message)
{
    struct frame_writer writer = {0};
    CHECK(frame_queue(&writer, message, NULL, 0) && frame_flush(&writer, socket));
}

static void a_plugin_refuses_a_daemon_of_another_version(void)
{
    struct ferryd *mock = FERRYD_NEW(NEAR);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/" CLIENT_DIR, mock->dir);
    CHECK(mkdir(address.sun_path, 0755) == 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s/" CLIENT_SOCKET, mock->dir);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), caller;
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && !listen(listener, 1));

    expected = "chose protocol version 1000, but this plugin (" FERRY_VERSION ") speaks 1 to";
    struct rank *rank = rank_start(mock, fail_loudly);
    Ferry__Welcome welcome = FERRY__WELCOME__INIT;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    welcome.version = 1000;
    reply.kind_case = FERRY__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    AWAIT((caller = accept(listener, NULL, NULL)) >= 0);
    say(caller, &reply.base);
    rank_finish(rank);
    close(caller);
    close(listener);
}

static void greet_with_versions(unsigned oldest, unsigned newest, struct frame_reader *reader)
{
    Ferry__Hello hello = FERRY__HELLO__INIT;
    Ferry__Request request = FERRY__REQUEST__INIT;
    hello.oldest_version = oldest;
    hello.newest_version = newest;
    request.kind_case = FERRY__REQUEST__KIND_HELLO;
    request.hello = &hello;
    int socket = frame_connect(near->dir, CLIENT_SOCKET);
    say(socket, &request.base);
    AWAIT(frame_read(reader, socket) == FRAME_READY);
    close(socket);
}

static void a_daemon_takes_a_newer_plugin_only_if_they_share_a_version(void)
{
    struct frame_reader reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY};
    greet_with_versions(CLIENT_VERSION, 1000, &reader);
    const Ferry__Reply *reply = (Ferry__Reply *)reader.frame.message;
    assert_int_equal(reply->kind_case, FERRY__REPLY__KIND_WELCOME);
    assert_int_equal(reply->welcome->version, CLIENT_VERSION);

    greet_with_versions(999, 1000, &reader);
    reply = (Ferry__Reply *)reader.frame.message;
    assert_int_equal(reply->kind_case, FERRY__REPLY__KIND_ERROR);
    CHECK_SAYS(reply->error, "versions 999 to 1000, but ferryd " FERRY_VERSION " speaks 1 to");
    frame_reader_clear(&reader);
    ferryd_await_idle(near);
}

static void refuse(struct handle handle, enum net_result result, const char *why)
{
    void *sender;
    assert_int_equal(job_try_connect(0, &handle, &sender), result);
    CHECK_SAYS(job_warning(), why);
}

static void connect_to_strangers(void)
{
    struct handle good, bad = {0};
    void *listener, *sender;
    job_start();
    OK(plugin_listen(&job, 0, &good, &listener));
    refuse(bad, NET_INVALID_USAGE, "from another network plugin");
    memset(&bad, 0x5a, sizeof bad);
    refuse(bad, NET_INVALID_USAGE, "from another network plugin");
    bad = good;
    bad.version = 1000;
    refuse(bad, NET_INVALID_USAGE, "version 1000, but this plugin (" FERRY_VERSION ") reads");
    bad = good;
    bad.fabric = good.fabric == NIC_EFA ? NIC_ROCE : NIC_EFA;
    refuse(bad, NET_INVALID_USAGE,
           good.fabric == NIC_EFA ? "uses RoCE, but this one uses EFA"
                                  : "uses EFA, but this one uses");
    bad = good;
    bad.token[TOKEN_SIZE - 1] ^= 1;
    refuse(bad, NET_REMOTE_ERROR, "listen");

    OK(job_try_connect(0, &good, &sender));
    OK(job.net.close_send(sender));
    OK(job.net.close_listen(listener));
    OK(plugin_finalize(&job));
}

static void a_foreign_handle_fails_and_names_both_sides(void)
{
    rank_run(near, connect_to_strangers);
    ferryd_await_idle(near);
}

static void start_without_nccl_net(void)
{
    unsetenv("NCCL_NET");
    job_start();
    CHECK_SAYS(job_warning(), "set NCCL_NET=ferry");
    OK(plugin_finalize(&job));
}

static void a_job_that_could_fall_back_is_warned(void)
{
    rank_run(near, start_without_nccl_net);
}

static void run_beside_broken_libraries(void)
{
    setenv("LD_LIBRARY_PATH", BUILD_ROOT "/tests/integration/broken", 1);
    CHECK(access(BUILD_ROOT "/tests/integration/broken/libfabric.so.1", R_OK) == 0);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    execl(BUILD_ROOT "/client/bench/ferry-bench", "ferry-bench", "--plugin", PLUGIN_PATH, "--sizes",
          "64K", "--seconds", "0.01", "--check-all", NULL);
    FAIL("cannot run ferry-bench");
}

static void the_jobs_own_rdma_libraries_are_never_loaded(void)
{
    uint64_t before = ferryd_stats(near)->traffic->bytes_received;
    rank_run(near, run_beside_broken_libraries);
    CHECK(ferryd_stats(near)->traffic->bytes_received > before);
}

static void prepare(void)
{
    near = FERRYD_RUN(NEAR);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(no_socket_is_an_error_that_names_the_path),
        CASE(a_stale_socket_is_told_apart),
        CASE(a_job_may_allow_the_fallback),
        CASE(a_late_daemon_is_waited_for),
        CASE(a_plugin_refuses_a_daemon_of_another_version),
        CASE(a_daemon_takes_a_newer_plugin_only_if_they_share_a_version),
        CASE(a_foreign_handle_fails_and_names_both_sides),
        CASE(a_job_that_could_fall_back_is_warned),
        CASE(the_jobs_own_rdma_libraries_are_never_loaded),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
