/* Connections and jobs that end with requests unfinished. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/scene.h"

enum {
    DATA = 0x11,
    POISON = 0xee,
    /* An abort may come too late to meet a write; not this many times running. */
    ATTEMPTS = 10,
};

static void prepare(void)
{
    near = FERRYD_NEW(NEAR, "engine.workers=2");
    far = FERRYD_NEW(FAR, "engine.workers=2");
    scene_prepare();
}

static enum {
    RECEIVER_DEREGISTERS,
    RECEIVER_CLOSES,
    SENDER_DEREGISTERS,
    SENDER_CLOSES,
} how;

static atomic_bool sibling_may_end;
static atomic_uint sibling_progress;

static bool is_sibling_over(void)
{
    return sibling_may_end;
}

static void note_sibling_progress(unsigned done)
{
    sibling_progress = done;
}

static const struct stream sibling = {
    .size_max = 32 * KIB, .is_over = is_sibling_over, .on_progress = note_sibling_progress};

static void *send_as_sibling(void *sender)
{
    OK(stream_send(sender, &sibling));
    return NULL;
}

static void *receive_as_sibling(void *receiver)
{
    OK(stream_receive(receiver, &sibling));
    return NULL;
}

/* A ring full of large messages, all from one buffer into another. The first has arrived. */
struct flood {
    bool sends;
    void *comm;
    struct buffer buffer;
    void *requests[NET_REQUESTS_MAX];
};

static struct flood start_flood(bool sends)
{
    struct flood flood = {.sends = sends, .comm = sends ? job_connect(0) : job_accept(0)};
    flood.buffer = buffer_new(flood.comm, &shared_memory, scaled(8, 1) * MIB);
    if (sends)
        memset(flood.buffer.bytes, DATA, flood.buffer.size);
    /* The last send matches no receive, so that there is always something to abort. */
    for (int i = 0; sends && i < NET_REQUESTS_MAX; i++)
        flood.requests[i] = job_send(flood.comm, &flood.buffer, i == NET_REQUESTS_MAX - 1);
    partner_meet();
    for (int i = 0; !sends && i < NET_REQUESTS_MAX; i++)
        flood.requests[i] = job_receive(flood.comm, &flood.buffer, 0);
    job_wait(flood.requests[0]);
    partner_meet();
    return flood;
}

static void close_flood(struct flood *flood)
{
    if (flood->comm)
        OK(flood->sends ? job.net.close_send(flood->comm) : job.net.close_recv(flood->comm));
    flood->comm = NULL;
}

/* True if the error cut real messages short. */
static bool await_remote_error(struct flood *flood)
{
    enum net_result result;
    int done = 1;
    while (!(result = job_try_wait(flood->requests[done], NULL)))
        CHECK(++done < NET_REQUESTS_MAX);
    assert_int_equal(result, NET_REMOTE_ERROR);
    return done < NET_REQUESTS_MAX - 1;
}

static bool abort_once(bool sends)
{
    struct flood flood = start_flood(sends);
    bool aborts = sends == (how >= SENDER_DEREGISTERS), cut_short;
    if (aborts) {
        if (how == RECEIVER_CLOSES || how == SENDER_CLOSES)
            close_flood(&flood);
        else
            buffer_deregister(&flood.buffer);
        memset(flood.buffer.bytes, POISON, flood.buffer.size);
        partner_hear(&cut_short, sizeof cut_short);
    } else {
        cut_short = await_remote_error(&flood);
        partner_tell(&cut_short, sizeof cut_short);
    }

    /* This also gives a stray write the time to land. */
    unsigned progress = sibling_progress;
    AWAIT(sibling_progress > progress + 20);
    if (aborts)
        CHECK(buffer_is_all(&flood.buffer, POISON));
    else
        CHECK(!memchr(flood.buffer.bytes, POISON, flood.buffer.size));
    buffer_free(&flood.buffer);
    close_flood(&flood);
    return cut_short;
}

static void abort_beside_a_sibling(void *comm, bool sends)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, sends ? send_as_sibling : receive_as_sibling, comm) == 0);
    for (int attempt = 1; !abort_once(sends); attempt++)
        CHECK(attempt < ATTEMPTS);
    partner_meet();
    sibling_may_end = true;
    pthread_join(thread, NULL);
}

static void as_sender(void *sender)
{
    abort_beside_a_sibling(sender, true);
}

static void as_receiver(void *receiver)
{
    abort_beside_a_sibling(receiver, false);
}

static void the_receiver_deregisters_in_the_middle_of_a_write(void)
{
    how = RECEIVER_DEREGISTERS;
    scene_run(as_sender, as_receiver);
}

static void the_receiver_closes_in_the_middle_of_a_write(void)
{
    how = RECEIVER_CLOSES;
    scene_run(as_sender, as_receiver);
}

static void the_sender_deregisters_in_the_middle_of_a_write(void)
{
    how = SENDER_DEREGISTERS;
    scene_run(as_sender, as_receiver);
}

static void the_sender_closes_in_the_middle_of_a_write(void)
{
    how = SENDER_CLOSES;
    scene_run(as_sender, as_receiver);
}

/* Leaves a child that holds all the rank's descriptors until the test has heard from it. */
static pid_t (*make_orphan)(void);
static int orphan_line[2];

static pid_t clone_without_handlers(void)
{
    return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static void wait_to_be_killed(void)
{
    char word;
    if (make_orphan && make_orphan() == 0) {
        close(orphan_line[0]);
        _exit(read(orphan_line[1], &word, 1) != 1 || write(orphan_line[1], &word, 1) != 1);
    }
    rank_pause();
}

static bool sender_dies;

static void flood_until_a_death(bool sends)
{
    job_start();
    struct flood flood = start_flood(sends);
    if (sends == sender_dies)
        wait_to_be_killed();
    await_remote_error(&flood);
    buffer_free(&flood.buffer);
    close_flood(&flood);
    OK(plugin_finalize(&job));
}

static void send_until_a_death(void)
{
    flood_until_a_death(true);
}

static void receive_until_a_death(void)
{
    flood_until_a_death(false);
}

static void kill_one_end(void)
{
    struct pair pair = pair_start(near, send_until_a_death, far, receive_until_a_death);
    struct rank *victim = sender_dies ? pair.sender : pair.receiver;
    rank_await(victim);
    rank_kill(victim);
    pair_finish(pair);
    scene_settle();
}

static void a_dead_job_frees_all_and_its_peer_gets_an_error(void)
{
    make_orphan = NULL;
    sender_dies = true;
    kill_one_end();
    /* By now the daemons have opened what they keep for good. */
    uint64_t near_fds = ferryd_stats(near)->open_fds, far_fds = ferryd_stats(far)->open_fds;
    sender_dies = false;
    kill_one_end();
    AWAIT(ferryd_stats(near)->open_fds <= near_fds && ferryd_stats(far)->open_fds <= far_fds);
}

static void kill_a_parent(pid_t (*make_child)(void))
{
    char word;
    make_orphan = make_child;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, orphan_line) == 0);
    kill_one_end();
    close(orphan_line[1]);
    CHECK(write(orphan_line[0], "", 1) == 1 && read(orphan_line[0], &word, 1) == 1);
    close(orphan_line[0]);
}

static void a_job_is_dead_though_its_child_lives_on(void)
{
    sender_dies = true;
    kill_a_parent(fork);
    sender_dies = false;
    kill_a_parent(clone_without_handlers);
}

static void let_go_of_a_frozen_daemon(void)
{
    job_start();
    struct loop loop = loop_open();
    struct buffer buffer = buffer_new(loop.receiver, &shared_memory, MIB);
    void *request = job_receive(loop.receiver, &buffer, 0);
    rank_pause();
    /* The daemon may yet write to it, so this must not claim that the memory is free. */
    assert_int_equal(job.net.dereg_mr(loop.receiver, buffer.region), NET_SYSTEM_ERROR);
    CHECK_SAYS(job_warning(), "silent");
    CHECK(job_try_wait(request, NULL) != NET_SUCCESS);
    job.net.close_recv(loop.receiver);
    job.net.close_send(loop.sender);
    OK(plugin_finalize(&job));
}

static void no_call_waits_for_ever_on_a_frozen_daemon(void)
{
    struct ferryd *frozen = FERRYD_RUN(NEAR, "peers.deadline=2s");
    struct rank *rank = rank_start(frozen, let_go_of_a_frozen_daemon);
    rank_await(rank);
    ferryd_freeze(frozen);
    rank_resume(rank);
    rank_finish(rank);
    kill(frozen->pid, SIGCONT);
    ferryd_await_idle(frozen);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(the_receiver_deregisters_in_the_middle_of_a_write),
        CASE(the_receiver_closes_in_the_middle_of_a_write),
        CASE(the_sender_deregisters_in_the_middle_of_a_write),
        CASE(the_sender_closes_in_the_middle_of_a_write),
        CASE(a_dead_job_frees_all_and_its_peer_gets_an_error),
        CASE(a_job_is_dead_though_its_child_lives_on),
        CASE_IF(no_call_waits_for_ever_on_a_frozen_daemon, needs_tcp),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
