/* Small sends, which complete once the plugin has kept a copy. On TCP that can be before their
 * receives are posted, so everything else can happen in between. */
#include "tests/integration/scene.h"

enum {
    SIZE = 12 * KIB,
    EARLY = 5,
};

/* The copies' region is ready a moment after the first connect, and sending ahead needs a CTS. */
static void send_ahead(void *sender)
{
    struct buffer message = buffer_new(sender, &shared_memory, SIZE);
    job_wait(job_send(sender, &message, 0));
    for (unsigned i = 0; i < EARLY; i++) {
        buffer_fill(&message, i);
        assert_int_equal(job_wait(job_send(sender, &message, 0)), SIZE);
    }
    memset(message.bytes, 0, message.size);
}

static void receive_late(void)
{
    job_start();
    void *receiver = job_accept(0);
    struct buffer room = buffer_new(receiver, &shared_memory, SIZE);
    job_wait(job_receive(receiver, &room, 0));
    rank_pause();
    for (unsigned i = 0; i < EARLY; i++) {
        assert_int_equal(job_wait(job_receive(receiver, &room, 0)), SIZE);
        buffer_check(&room, i);
    }
    buffer_free(&room);
    OK(job.net.close_recv(receiver));
}

static void send_and_stay(void)
{
    job_start();
    send_ahead(job_connect(0));
    rank_pause();
}

static void they_are_sent_again_from_the_copies_after_restarts(void)
{
    struct pair pair = pair_start(near, send_and_stay, far, receive_late);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    ferryd_kill(near);
    ferryd_kill(far);
    scene_prepare();
    rank_resume(pair.receiver);
    rank_finish(pair.receiver);
    rank_resume(pair.sender);
    rank_finish(pair.sender);
    scene_settle();
}

static void send_and_exit(void)
{
    job_start();
    send_ahead(job_connect(0));
}

static void send_and_close(void)
{
    job_start();
    void *sender = job_connect(0);
    send_ahead(sender);
    OK(job.net.close_send(sender));
    OK(plugin_finalize(&job));
}

static void outlive(void (*sends)(void))
{
    struct pair pair = pair_start(near, sends, far, receive_late);
    rank_finish(pair.sender);
    rank_await(pair.receiver);
    AWAIT(!ferryd_stats(near)->registrations);
    ferryd_kill(far);
    ferryd_start(far);
    rank_resume(pair.receiver);
    rank_finish(pair.receiver);
    scene_settle();
}

static void they_arrive_after_their_job_has_gone_and_hold_none_of_its_memory(void)
{
    outlive(send_and_exit);
    outlive(send_and_close);
}

static void a_receiver_that_never_takes_them_frees_the_sender_when_it_goes(void)
{
    struct pair pair = pair_start(near, send_and_exit, far, receive_late);
    rank_finish(pair.sender);
    rank_await(pair.receiver);
    rank_kill(pair.receiver);
    scene_settle();
}

static void send_nothing_and_exit(void)
{
    job_start();
    void *sender = job_connect(0);
    for (unsigned i = 0; i <= EARLY; i++)
        assert_int_equal(job_wait(job_send(sender, &(struct buffer){0}, 0)), 0);
}

static void receive_nothing_late(void)
{
    job_start();
    void *receiver = job_accept(0);
    struct buffer room = buffer_new(receiver, &shared_memory, SIZE);
    for (unsigned i = 0; i <= EARLY; i++) {
        assert_int_equal(job_wait(job_receive(receiver, &room, 0)), 0);
        if (!i)
            rank_pause();
    }
}

static void empty_ones_complete_early_and_outlive_their_job_too(void)
{
    struct pair pair = pair_start(near, send_nothing_and_exit, far, receive_nothing_late);
    rank_finish(pair.sender);
    rank_await(pair.receiver);
    ferryd_kill(far);
    ferryd_start(far);
    rank_resume(pair.receiver);
    rank_finish(pair.receiver);
    scene_settle();
}

static void send_one_of_two_and_exit(void)
{
    job_start();
    void *sender = job_connect(0);
    struct buffer message = buffer_new(sender, &shared_memory, SIZE);
    job_wait(job_send(sender, &message, 0));
    job_wait(job_send(sender, &message, 0));
}

static void await_a_group(void)
{
    void *request;
    job_start();
    void *receiver = job_accept(0);
    struct buffer room = buffer_new(receiver, &shared_memory, (size_t)2 * SIZE);
    struct buffer parts[] = {buffer_part(&room, 0, SIZE), buffer_part(&room, SIZE, SIZE)};
    job_wait(job_receive(receiver, parts, 0));
    OK(job_try_receive(receiver, 2, parts, (const int[]){0, 1}, &request));
    assert_int_equal(job_try_wait(request, NULL), NET_REMOTE_ERROR);
    CHECK_SAYS(job_warning(), "its job exited");
}

static void a_group_that_they_only_half_fill_fails_when_their_job_has_gone(void)
{
    pair_run(near, send_one_of_two_and_exit, far, await_a_group);
    scene_settle();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(they_are_sent_again_from_the_copies_after_restarts, needs_tcp),
        CASE_IF(they_arrive_after_their_job_has_gone_and_hold_none_of_its_memory, needs_tcp),
        CASE_IF(a_receiver_that_never_takes_them_frees_the_sender_when_it_goes, needs_tcp),
        CASE_IF(empty_ones_complete_early_and_outlive_their_job_too, needs_tcp),
        CASE_IF(a_group_that_they_only_half_fill_fails_when_their_job_has_gone, needs_tcp),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
