/* Many communicators, threads and workers at once, also under ThreadSanitizer. */
#include <pthread.h>

#include "tests/integration/scene.h"

enum {
    THREADS = 6,
    CONNECTIONS = 200,
};

static void prepare(void)
{
    /* With no spinning, workers sleep and are woken between any two messages. */
    near = FERRYD_NEW(NEAR, "engine.workers=3", "engine.spin=0", "engine.chunk=64KiB");
    far = FERRYD_NEW(FAR, "engine.workers=3");
    scene_prepare();
}

static void in_threads(void *(*body)(void *), void *const arguments[THREADS])
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, body, arguments[i]) == 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static struct lane {
    void *comm;
    bool sends;
    struct stream stream;
} lanes[THREADS];

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    OK(lane->sends ? stream_send(lane->comm, &lane->stream)
                   : stream_receive(lane->comm, &lane->stream));
    OK(lane->sends ? job.net.close_send(lane->comm) : job.net.close_recv(lane->comm));
    return NULL;
}

static void stream_both_ways(bool first)
{
    void *arguments[THREADS];
    job_start();
    for (unsigned i = 0; i < THREADS; i++) {
        bool sends = i % 2 == first;
        lanes[i] = (struct lane){sends ? job_connect(0) : job_accept(0),
                                 sends,
                                 {.seed = i,
                                  .count = 150,
                                  .size_max = 512 * KIB,
                                  .depth = 1 + 3 * i,
                                  .memory = i % 3 ? &shared_memory : &private_memory}};
        arguments[i] = &lanes[i];
    }
    in_threads(run_lane, arguments);
    OK(plugin_finalize(&job));
}

static void stream_as_first(void)
{
    stream_both_ways(true);
}

static void stream_as_second(void)
{
    stream_both_ways(false);
}

static void threads_stream_both_ways_over_several_workers(void)
{
    pair_run(near, stream_as_first, far, stream_as_second);
    scene_settle();
    const Ferry__Stats *stats = ferryd_stats(near);
    for (size_t worker = 0; worker < stats->n_worker_bytes; worker++)
        CHECK(stats->worker_bytes[worker] > 0);
}

static struct buffer pool;

/* As a communicator's threads do, each registering the same pool. */
static void *live_as_communicators(void *place)
{
    for (int round = 0; round < 5; round++) {
        struct plugin communicator = job;
        char handle[NET_HANDLE_SIZE];
        void *abandoned;
        OK(plugin_init(&communicator, 1, NULL));
        OK(plugin_listen(&communicator, 0, handle, &abandoned));
        struct loop loop = loop_open();
        struct buffer all = pool;
        OK(buffer_register(&all, loop.sender));
        struct buffer from = buffer_part(&all, (uintptr_t)place * 64 * KIB, 32 * KIB);
        struct buffer to = buffer_part(&all, ((uintptr_t)place * 64 + 32) * KIB, 32 * KIB);
        loop_carry(loop, &from, &to);
        /* As after an abort. */
        if (round % 2)
            job_receive(loop.receiver, &to, 0);
        buffer_deregister(&all);
        loop_close(loop);
        OK(plugin_finalize(&communicator));
    }
    return NULL;
}

static void churn(void)
{
    void *places[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        places[i] = (void *)i;
    job_start();
    pool = buffer_allocate(&shared_memory, THREADS * 64 * KIB);
    in_threads(live_as_communicators, places);
    AWAIT(ferryd_report(near)->status->connections == 0);
    assert_int_equal(ferryd_stats(near)->registrations, 0);
    OK(plugin_finalize(&job));
}

static void communicators_come_and_go_on_many_threads(void)
{
    rank_run(near, churn);
    scene_settle();
}

/* As NCCL does it: one thread polls all its set-ups, in both directions, and so does its peer. */
static void connect_all_at_once(void)
{
    static char handles[CONNECTIONS][NET_HANDLE_SIZE];
    static void *listeners[CONNECTIONS], *senders[CONNECTIONS], *receivers[CONNECTIONS];
    static void *sends[CONNECTIONS];
    const int count = (int)scaled(CONNECTIONS, 15);
    job_start();
    for (int i = 0; i < count; i++)
        OK(plugin_listen(&job, 0, handles[i], &listeners[i]));
    partner_tell(handles, sizeof handles);
    partner_hear(handles, sizeof handles);
    struct patience patience = {0};
    for (int ready = 0; ready < 2 * count; CHECK(patience_lasts(&patience))) {
        ready = 0;
        for (int i = 0; i < count; i++) {
            if (!senders[i])
                OK(plugin_connect(&job, 0, handles[i], &senders[i]));
            if (!receivers[i])
                OK(plugin_accept(&job, listeners[i], &receivers[i]));
            ready += (senders[i] != NULL) + (receivers[i] != NULL);
        }
    }

    struct buffer buffer = buffer_new(senders[0], &shared_memory, (count + 1) * 5 * KIB);
    struct buffer room = buffer_part(&buffer, count * 5 * KIB, 5 * KIB);
    for (int i = 0; i < count; i++) {
        struct buffer message = buffer_part(&buffer, i * room.size, room.size);
        OK(job.net.close_listen(listeners[i]));
        buffer_fill(&message, pattern_seed(0, i));
        sends[i] = job_send(senders[i], &message, 0);
    }
    for (int i = 0; i < count; i++) {
        job_wait(job_receive(receivers[i], &room, 0));
        buffer_check(&room, pattern_seed(0, i));
    }
    for (int i = 0; i < count; i++)
        job_wait(sends[i]);
    buffer_free(&buffer);
    for (int i = 0; i < count; i++)
        loop_close((struct loop){senders[i], receivers[i]});
    OK(plugin_finalize(&job));
}

static void many_connections_are_set_up_at_once(void)
{
    pair_run(near, connect_all_at_once, far, connect_all_at_once);
    scene_settle();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(threads_stream_both_ways_over_several_workers),
        CASE(communicators_come_and_go_on_many_threads),
        CASE(many_connections_are_set_up_at_once),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
