/* One listener, and many connections. */
#include "tests/integration/scene.h"

enum {
    SENDERS = 12
};

static bool restarts;

/* All at once, and each then says which it is. */
static void connect_many(void)
{
    char handles[SENDERS][NET_HANDLE_SIZE];
    void *senders[SENDERS] = {0};
    unsigned connected = 0;
    job_start();
    partner_hear(handles[0], NET_HANDLE_SIZE);
    for (unsigned i = 1; i < SENDERS; i++)
        memcpy(handles[i], handles[0], NET_HANDLE_SIZE);
    for (struct patience patience = {0}; connected < SENDERS;) {
        CHECK(patience_lasts(&patience));
        for (unsigned i = 0; i < SENDERS; i++) {
            if (senders[i])
                continue;
            OK(plugin_connect(&job, 0, handles[i], &senders[i]));
            connected += senders[i] != NULL;
        }
    }
    struct buffer buffer = buffer_new(senders[0], &shared_memory, SENDERS * KIB);
    void *sends[SENDERS];
    for (unsigned i = 0; i < SENDERS; i++) {
        struct buffer message = buffer_part(&buffer, i * KIB, KIB);
        memset(message.bytes, (int)i, message.size);
        sends[i] = job_send(senders[i], &message, 0);
    }
    for (unsigned i = 0; i < SENDERS; i++)
        job_wait(sends[i]);
    buffer_free(&buffer);
    for (unsigned i = 0; i < SENDERS; i++)
        OK(job.net.close_send(senders[i]));
}

static void accept_many(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener, *receivers[SENDERS];
    unsigned heard = 0;
    job_start();
    OK(plugin_listen(&job, 0, handle, &listener));
    partner_tell(handle, sizeof handle);
    for (unsigned i = 0; i < SENDERS; i++) {
        OK(job_try_accept(listener, &receivers[i]));
        if (restarts && i == SENDERS / 2)
            rank_pause();
    }
    OK(job.net.close_listen(listener));
    for (unsigned i = 0; i < SENDERS; i++) {
        struct buffer room = buffer_new(receivers[i], &shared_memory, KIB);
        job_wait(job_receive(receivers[i], &room, 0));
        CHECK(buffer_is_all(&room, room.bytes[0]));
        heard |= 1U << room.bytes[0];
        buffer_free(&room);
        OK(job.net.close_recv(receivers[i]));
    }
    assert_int_equal(heard, (1U << SENDERS) - 1);
}

static void a_listener_accepts_every_sender(void)
{
    pair_run(near, connect_many, far, accept_many);
    scene_settle();
}

static void it_goes_on_accepting_after_a_restart(void)
{
    restarts = true;
    struct pair pair = pair_start(near, connect_many, far, accept_many);
    rank_await(pair.receiver);
    ferryd_kill(far);
    ferryd_start(far);
    rank_resume(pair.receiver);
    pair_finish(pair);
    scene_settle();
}

static void connect_to_a_closed_listener(void)
{
    char handle[NET_HANDLE_SIZE], copy[NET_HANDLE_SIZE];
    void *listener, *sender, *receiver, *late;
    job_start();
    OK(plugin_listen(&job, 0, handle, &listener));
    memcpy(copy, handle, sizeof copy);
    OK(job_try_connect(0, handle, &sender));
    OK(job_try_accept(listener, &receiver));
    OK(plugin_connect(&job, 0, copy, &late));
    OK(job.net.close_listen(listener));
    CHECK(!late && job_try_connect(0, copy, &late) != NET_SUCCESS);
    CHECK_SAYS(job_warning(), "has used this handle already");
    loop_close((struct loop){sender, receiver});
}

static void a_sender_that_waits_is_told_when_the_listener_closes(void)
{
    rank_run(near, connect_to_a_closed_listener);
    scene_settle();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_listener_accepts_every_sender),
        CASE(it_goes_on_accepting_after_a_restart),
        CASE(a_sender_that_waits_is_told_when_the_listener_closes),
    };
    (void)argc;
    return HARNESS_RUN(argv, scene_prepare, cases);
}
