/* GPU memory that the NIC reaches itself: the emulated NIC, and the fake CUDA driver. */
#include "tests/integration/gpu_scene.h"

static void start(const char *options)
{
    emu_start("ib", options);
    near = with_fake_gpus(FERRYD_NEW(NEAR));
    far = with_fake_gpus(FERRYD_NEW(FAR));
    scene_prepare();
}

static void stream_between_gpus(void)
{
    static const size_t sizes[] = {1, 8, 4 * KIB + 1, 32 * KIB, 512 * KIB, 3 * MIB - 5};
    struct stream stream = {
        .count = COUNT(sizes), .sizes = sizes, .depth = 3, .memory = &legacy_memory};
    scene_stream(near, far, &stream, &vmm_memory);
    stream.memory = &vmm_memory;
    scene_stream(near, far, &stream, &legacy_memory);
    scene_settle();
    CHECK(emu_count("0/*", "gpu_bytes") >= 2 * stream_bytes(&stream));
    CHECK(emu_count("1/*", "gpu_bytes") >= 2 * stream_bytes(&stream));
}

static void dmabufs_carry_checked_messages(void)
{
    start("--cuda fake");
    stream_between_gpus();
    CHECK(ferryd_stats(near)->ways->gpu_dmabuf == 2 && ferryd_stats(far)->ways->gpu_dmabuf == 2);
}

static void peer_memory_carries_checked_messages(void)
{
    start("--cuda fake --set dmabuf=off --set peermem=on");
    stream_between_gpus();
    CHECK(ferryd_stats(near)->ways->gpu_peermem == 2 && ferryd_stats(far)->ways->gpu_peermem == 2);
}

static void send_one(void *sender)
{
    struct buffer buffer = buffer_new(sender, &legacy_memory, 600 * KIB);
    buffer_fill(&buffer, 7);
    job_wait(job_send(sender, &buffer, 0));
    buffer_free(&buffer);
}

static void send_one_and_stay(void *sender)
{
    send_one(sender);
    partner_meet();
}

static void flush_and_check(void *receiver, struct buffer *buffer)
{
    job_flush(receiver, buffer);
    buffer_check(buffer, 7);
    buffer_free(buffer);
}

static void receive_and_flush(void *receiver)
{
    struct buffer buffer = buffer_new(receiver, &vmm_memory, 600 * KIB);
    job_wait(job_receive(receiver, &buffer, 0));
    CHECK(buffer_is_all(&buffer, 0));
    flush_and_check(receiver, &buffer);
    partner_meet();
}

static void the_flush_makes_a_message_visible(void)
{
    start("--cuda fake --set gpu_lag=forever");
    scene_run(send_one_and_stay, receive_and_flush);
}

static void flush_after_the_close(void *receiver)
{
    struct buffer buffer = buffer_new(receiver, &vmm_memory, 600 * KIB);
    struct buffer unused = buffer_new(receiver, &vmm_memory, KIB);
    void *first = job_receive(receiver, &buffer, 0), *second = job_receive(receiver, &unused, 0);
    job_wait(first);
    CHECK(job_try_wait(second, NULL) == NET_REMOTE_ERROR);
    flush_and_check(receiver, &buffer);
    buffer_free(&unused);
}

static void a_flush_holds_after_the_sender_has_closed(void)
{
    start("--cuda fake --set gpu_lag=forever");
    scene_run(send_one, flush_after_the_close);
}

static void pause_and_close(void *sender)
{
    (void)sender;
    rank_pause();
}

static void wait_for_the_close(void *receiver)
{
    struct buffer buffer = buffer_new(receiver, &vmm_memory, KIB);
    void *receive = job_receive(receiver, &buffer, 0);
    rank_announce();
    CHECK(job_try_wait(receive, NULL) == NET_REMOTE_ERROR);
    buffer_free(&buffer);
}

static void a_flush_that_never_ends_does_not_hide_the_close(void)
{
    start("--cuda fake");
    struct pair pair = scene_start(pause_and_close, wait_for_the_close);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    emu_set("1/*", "latency=forever");
    rank_resume(pair.sender);
    pair_finish(pair);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(dmabufs_carry_checked_messages, needs_own_fabric),
        CASE_IF(peer_memory_carries_checked_messages, needs_own_fabric),
        CASE_IF(the_flush_makes_a_message_visible, needs_own_fabric),
        CASE_IF(a_flush_holds_after_the_sender_has_closed, needs_own_fabric),
        CASE_IF(a_flush_that_never_ends_does_not_hide_the_close, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
