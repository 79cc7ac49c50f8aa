/* Callers that abuse the daemon's sockets, beside a job that does not. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/handle.h"
#include "proto/paths.h"
#include "proto/ring.h"
#include "tests/survival/bystander.h"
#include "tests/survival/raw.h"

enum {
    SOCKET_KINDS = 4
};

static struct raw open_kind(unsigned kind)
{
    return kind == 0   ? raw_join(near)
           : kind == 1 ? raw_dial(near)
                       : raw_connect(near, kind == 2 ? CLIENT_SOCKET : ADMIN_SOCKET);
}

static void garbage_on_every_socket(void)
{
    static const char *const garbage[] = {"GET / HTTP/1.1\r\n\r\n", "\xff\xff\xff\xff....",
                                          "\4\0\0\0\xff\xff\xff\xff"};
    bystander_arrive();
    for (unsigned i = 0; i < SOCKET_KINDS * 3; i++) {
        struct raw raw = open_kind(i % SOCKET_KINDS);
        CHECK(send(raw.socket, garbage[i / SOCKET_KINDS], 8, 0) == 8);
        if (i % SOCKET_KINDS != 1) {
            const char *refusal = raw_refusal(raw_hear(&raw));
            CHECK_SAYS(refusal, "not a message of Ferry's protocol");
        }
        AWAIT(raw_is_cut_off(&raw));
        raw_close(&raw);
    }
    bystander_leave();
}

static void silence_on_every_socket(void)
{
    static struct raw raws[SOCKET_KINDS * 8];
    bystander_arrive();
    for (unsigned i = 0; i < SOCKET_KINDS * 8; i++) {
        raws[i] = open_kind(i % SOCKET_KINDS);
        /* Nothing, a part of a length, or a part of a message. */
        CHECK(send(raws[i].socket, "\xff\0\0\0\x0a\1\0", i / SOCKET_KINDS, 0) >= 0);
    }
    bystander_check();
    rank_run(near, talk_to_self);
    for (unsigned i = 0; i < SOCKET_KINDS * 8; i++) {
        if (i % SOCKET_KINDS == 1)
            AWAIT(raw_is_cut_off(&raws[i]));
        raw_close(&raws[i]);
    }
    bystander_leave();
}

static void expect_no_connection(struct handle handle, const char *reason)
{
    void *sender;
    CHECK(job_try_connect(0, &handle, &sender) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), reason);
}

static void forge_handles(void)
{
    struct handle real, forged;
    void *listener, *sender, *receiver;
    job_start();
    OK(plugin_listen(&job, 0, &real, &listener));
    for (unsigned byte = 0; byte < TOKEN_SIZE; byte++) {
        forged = real;
        forged.token[byte] ^= 1;
        expect_no_connection(forged, "no listener has this handle");
    }
    forged = real;
    forged.magic[0] ^= 1;
    expect_no_connection(forged, "another network plugin");
    forged = real;
    OK(job_try_connect(0, &forged, &sender));
    OK(job_try_accept(listener, &receiver));
    OK(job.net.close_listen(listener));
    expect_no_connection(real, "has used this handle already");
}

/* Ids are each job's own, so these are the bystander's too. */
static void forge_ids(void)
{
    struct raw raw = raw_join(near);
    Ferry__Release release = FERRY__RELEASE__INIT;
    Ferry__End end = FERRY__END__INIT;
    end.close = true;
    for (end.id = 1; end.id < 32; end.id++) {
        release.id = end.id;
        CHECK(raw_ask(&raw, RAW_REQUEST(RELEASE, release, &release), NULL, 0)->outcome->gone);
        CHECK(raw_ask(&raw, RAW_REQUEST(END, end, &end), NULL, 0)->outcome->gone);
    }
    uint8_t token[TOKEN_SIZE] = {1};
    end.close = false;
    end.token = (ProtobufCBinaryData){sizeof token, token};
    for (end.device = 1; end.device <= 2; end.device++) {
        end.ring = end.device == 1 ? ARENA_RINGS : 0;
        const char *refusal = raw_refusal(raw_ask(&raw, RAW_REQUEST(END, end, &end), NULL, 0));
        CHECK_SAYS(refusal, "not valid");
    }
    raw_close(&raw);
}

static void forged_handles_and_ids(void)
{
    bystander_arrive();
    rank_run(near, forge_handles);
    forge_ids();
    bystander_leave();
}

static Ferry__Request *status_request(void)
{
    static Ferry__Query query = FERRY__QUERY__INIT;
    static Ferry__Request request;
    query.status = query.nics = true;
    request = *RAW_REQUEST(QUERY, query, &query);
    return &request;
}

static void stuffing_fds(void)
{
    int fds[FRAME_MAX_FDS], files[] = {sealed_memfd(1), open("/", O_RDONLY | O_CLOEXEC)};
    bystander_arrive();
    uint64_t before = ferryd_stats(near)->open_fds;
    struct raw raw = raw_connect(near, CLIENT_SOCKET);
    for (unsigned i = 0; i < FRAME_MAX_FDS; i++)
        fds[i] = files[i % 2];
    for (unsigned round = 0; round < 20; round++)
        raw_ask(&raw, status_request(), fds, FRAME_MAX_FDS);
    /* It holds the socket, and a pidfd. */
    AWAIT(ferryd_stats(near)->open_fds <= before + 2);
    raw_close(&raw);
    close(files[0]);
    close(files[1]);
    bystander_leave();
}

/* A socket whose last close waits for an hour, since no one reads what it has queued. */
static int lingering_socket(int listener, uint16_t port)
{
    static char bytes[64 * KIB];
    int fd = connect_on_loopback(port);
    CHECK(poll(&(struct pollfd){listener, POLLIN, 0}, 1, patience_ms()) == 1);
    while (send(fd, bytes, sizeof bytes, MSG_DONTWAIT) > 0) {
    }
    CHECK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 3600}, sizeof(struct linger)) ==
          0);
    return fd;
}

static void fds_that_block_when_closed(void)
{
    uint16_t port;
    bystander_arrive();
    int listener = listen_on_loopback(&port);
    for (unsigned after_garbage = 0; after_garbage < 2; after_garbage++) {
        struct raw raw = raw_connect(near, CLIENT_SOCKET);
        int fd = lingering_socket(listener, port);
        /* So that the daemon's copy is the last. After garbage, it is never read. */
        CHECK(kill(near->pid, SIGSTOP) == 0);
        CHECK(send(raw.socket, "junk", after_garbage ? 4 : 0, 0) >= 0);
        CHECK(raw_send(&raw, status_request(), &fd, 1));
        close(fd);
        CHECK(kill(near->pid, SIGCONT) == 0 && raw_hear(&raw));
        rank_run(near, talk_to_self);
        raw_close(&raw);
    }
    close(listener);
    bystander_leave();
}

static void never_reading(void)
{
    bystander_arrive();
    struct raw raw = raw_connect(near, CLIENT_SOCKET);
    unsigned sent = 0;
    /* The daemon must stop reading, and not keep the answers to all of these. */
    while (raw_send(&raw, status_request(), NULL, 0) ||
           poll(&(struct pollfd){raw.socket, POLLOUT, 0}, 1, 200) == 1)
        CHECK(++sent < 100000);
    bystander_check();
    rank_run(near, talk_to_self);
    raw_close(&raw);
    bystander_leave();
}

static void a_frozen_job(void)
{
    bystander_arrive();
    struct load *frozen = load_start(near, far, (struct load_plan){.kinds = STRAND_STRIPED});
    load_signal(frozen, SIGSTOP);
    bystander_check();
    rank_run(near, talk_to_self);
    load_signal(frozen, SIGCONT);
    load_check(frozen);
    load_finish(frozen);
    bystander_leave();
}

static void look_around(void)
{
    void *sender, *receiver;
    job_start_as(OTHER_USER);
    job_connect_to_self(&sender, &receiver);
    assert_int_equal(frame_connect(near->dir, ADMIN_SOCKET), -EACCES);

    struct raw raw = raw_connect(near, CLIENT_SOCKET);
    const Ferry__Report *report = raw_query(&raw)->report;
    CHECK(report->n_jobs == 1 && report->jobs[0]->pid == (uint32_t)getpid());
    CHECK(report->n_connections == 2 && !report->n_events && !*report->metrics);
    Ferry__Drain drain = FERRY__DRAIN__INIT;
    drain.on = true;
    const char *refusal = raw_refusal(raw_ask(&raw, RAW_REQUEST(DRAIN, drain, &drain), NULL, 0));
    CHECK_SAYS(refusal, "needs admin.sock");
    raw_close(&raw);
}

static void a_user_sees_only_its_own_jobs(void)
{
    bystander_beside(look_around, 0);
    CHECK(!ferryd_report(near)->status->draining);
}

static void only_the_helper_has_capabilities(void)
{
    const uint64_t helpers =
        UINT64_C(1) << CAP_CHECKPOINT_RESTORE | 1 << CAP_SYS_PTRACE | 1 << CAP_DAC_READ_SEARCH;
    const Ferry__Status *status = ferryd_report(near)->status;
    uint64_t daemons = status->memlock_bytes ? 1 << CAP_IPC_LOCK : 0;
    pid_t helper = first_child_of(near->pid);
    assert_int_equal(helper != 0, status->maps_host_memory);
    for (const char *const *set = (const char *[]){"CapPrm:", "CapEff:", "CapAmb:", NULL}; *set;
         set++) {
        assert_int_equal(process_status(near->pid, *set, 16) & ~daemons, 0);
        CHECK(!helper || !(process_status(helper, *set, 16) & ~helpers));
    }
    CHECK(process_status(near->pid, "NoNewPrivs:", 10));
    CHECK(!helper || (process_status(helper, "NoNewPrivs:", 10) &&
                      process_status(helper, "Seccomp_filters:", 10) >
                          process_status(near->pid, "Seccomp_filters:", 10)));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(garbage_on_every_socket),
        CASE(silence_on_every_socket),
        CASE(forged_handles_and_ids),
        CASE(stuffing_fds),
        CASE(fds_that_block_when_closed),
        CASE(never_reading),
        CASE(a_frozen_job),
        CASE_IF(a_user_sees_only_its_own_jobs, needs_root),
        CASE_IF(only_the_helper_has_capabilities, needs_root),
    };
    (void)argc;
    return HARNESS_RUN(argv, bystander_prepare, cases);
}
