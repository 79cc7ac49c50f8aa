#include "tests/integration/scene.h"

struct ferryd *near, *far;

static void (*senders_body)(void *), (*receivers_body)(void *);
static struct stream sent, received;

void scene_prepare(void)
{
    near = near ? near : FERRYD_NEW(NEAR);
    far = far ? far : FERRYD_NEW(FAR);
    /* Under emulation on a busy machine, opening libfabric's endpoints can take half a minute. */
    if (getenv("FERRY_IN_GUEST")) {
        ferryd_set(near, "peers.deadline=110s");
        ferryd_set(far, "peers.deadline=110s");
    }
    ferryd_spawn(far);
    ferryd_start(near);
    ferryd_start(far);
}

void scene_settle(void)
{
    ferryd_await_idle(near);
    ferryd_await_idle(far);
}

static void run_sender(void)
{
    job_start();
    void *sender = job_connect(0);
    senders_body(sender);
    OK(job.net.close_send(sender));
    OK(plugin_finalize(&job));
}

static void run_receiver(void)
{
    job_start();
    void *receiver = job_accept(0);
    receivers_body(receiver);
    OK(job.net.close_recv(receiver));
    OK(plugin_finalize(&job));
}

struct pair scene_start(void (*sends)(void *sender), void (*receives)(void *receiver))
{
    senders_body = sends;
    receivers_body = receives;
    return pair_start(near, run_sender, far, run_receiver);
}

void scene_run(void (*sends)(void *sender), void (*receives)(void *receiver))
{
    pair_finish(scene_start(sends, receives));
    scene_settle();
}

static void send_stream(void)
{
    stream_as_sender(&sent);
}

static void receive_stream(void)
{
    stream_as_receiver(&received);
}

void scene_stream(struct ferryd *from, struct ferryd *to, const struct stream *stream,
                  const struct memory_kind *receivers_memory)
{
    sent = received = *stream;
    received.memory = receivers_memory;
    pair_run(from, send_stream, to, receive_stream);
    ferryd_await_idle(from);
    ferryd_await_idle(to);
}

struct loop loop_open(void)
{
    char handle[NET_HANDLE_SIZE];
    void *listener;
    struct loop loop;
    OK(plugin_listen(&job, 0, handle, &listener));
    OK(job_try_connect(0, handle, &loop.sender));
    OK(job_try_accept(listener, &loop.receiver));
    OK(job.net.close_listen(listener));
    return loop;
}

void loop_close(struct loop loop)
{
    OK(job.net.close_send(loop.sender));
    OK(job.net.close_recv(loop.receiver));
}

void loop_carry(struct loop loop, const struct buffer *from, const struct buffer *to)
{
    static _Thread_local uint64_t carried;
    uint64_t seed = pattern_seed(0, carried++);
    buffer_fill(from, seed);
    void *receive = job_receive(loop.receiver, to, 0), *send = job_send(loop.sender, from, 0);
    assert_int_equal(job_wait(receive), from->size);
    assert_int_equal(job_wait(send), from->size);
    struct buffer message = buffer_part(to, 0, from->size);
    buffer_check(&message, seed);
}

size_t scaled(size_t here, size_t in_guest)
{
    return getenv("FERRY_IN_GUEST") ? in_guest : here;
}
