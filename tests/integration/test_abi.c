/* The plugin's life in a process: versions, loading, communicators. */
#include "tests/integration/harness/harness.h"

static struct ferryd *near, *far;
static int version;
static const struct stream mixed = {.count = 40, .size_max = 256 * KIB};

static void prepare(void)
{
    near = FERRYD_RUN(NEAR);
    far = FERRYD_RUN(FAR);
}

static void send_in_version(void)
{
    job_load(version);
    stream_as_sender(&mixed);
}

static void receive_in_another_version(void)
{
    job_load(NET_VERSION_OLDEST + NET_VERSION_NEWEST - version);
    stream_as_receiver(&mixed);
}

static void every_version_carries_traffic(void)
{
    for (version = NET_VERSION_OLDEST; version <= NET_VERSION_NEWEST; version++)
        pair_run(near, send_in_version, far, receive_in_another_version);
    ferryd_await_idle(near);
    ferryd_await_idle(far);
}

static void send_until_resumed(void)
{
    stream_as_sender(&(struct stream){.size_max = 64 * KIB, .is_over = rank_is_resumed});
}

static void receive_endlessly(void)
{
    stream_as_receiver(&(struct stream){.size_max = 64 * KIB});
}

static void the_receiver_may_close_with_receives_posted(void)
{
    uint64_t before = ferryd_stats(far)->traffic->messages_received;
    struct pair pair = pair_start(near, send_until_resumed, far, receive_endlessly);
    AWAIT(ferryd_stats(far)->traffic->messages_received > before + 100);
    rank_resume(pair.sender);
    pair_finish(pair);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_version_carries_traffic),
        CASE(the_receiver_may_close_with_receives_posted),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
