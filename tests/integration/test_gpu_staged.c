/* Messages to and from staged GPU memory, on a fake CUDA driver and with the smallest pool. */
#include <pthread.h>

#include "daemon/memory/small_copy.h"
#include "tests/integration/gpu_scene.h"

#define PIECE (512 * KIB)

static void prepare(void)
{
    near =
        with_fake_gpus(FERRYD_NEW(NEAR, "gpu.mode=staged", "gpu.staging=1MiB", "engine.workers=2"));
    far =
        with_fake_gpus(FERRYD_NEW(FAR, "gpu.mode=staged", "gpu.staging=1MiB", "engine.workers=2"));
    scene_prepare();
}

static void stream_every_boundary(const struct memory_kind *from, const struct memory_kind *to)
{
    static const size_t boundaries[] = {1, 4, 4 * KIB, SMALL_COPY_LIMIT, PIECE, 2 * PIECE};
    size_t sizes[3 * COUNT(boundaries)];
    for (size_t i = 0; i < COUNT(sizes); i++)
        sizes[i] = boundaries[i / 3] + i % 3 - 1;
    uint64_t sent = ferryd_stats(near)->ways->gpu_staged,
             received = ferryd_stats(far)->ways->gpu_staged;
    scene_stream(
        near, far,
        &(struct stream){.count = COUNT(sizes), .sizes = sizes, .depth = 3, .memory = from}, to);
    assert_int_equal(ferryd_stats(near)->ways->gpu_staged - sent, from != &shared_memory);
    assert_int_equal(ferryd_stats(far)->ways->gpu_staged - received, to != &shared_memory);
}

static void every_size_boundary_between_gpus(void)
{
    stream_every_boundary(&legacy_memory, &vmm_memory);
    stream_every_boundary(&vmm_memory, &legacy_memory);
}

static void gpu_memory_on_one_end_only(void)
{
    stream_every_boundary(&shared_memory, &vmm_memory);
    stream_every_boundary(&legacy_memory, &shared_memory);
}

static void carry_and_count_copies(void)
{
    job_start();
    /* Staging keeps LL's order where the fabric does, which EFA may not. */
    bool keeps_ll = strcmp(ferryd_report(own_ferryd())->nics[0]->order, "Simple") != 0;
    assert_string_equal(getenv("NCCL_PROTO"), keeps_ll ? "^LL128" : "Simple");
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &shared_memory, PIECE);
    struct buffer to = buffer_new(loop.receiver, &vmm_memory, PIECE);
    for (; from.size >= 8; from.size /= 4)
        loop_carry(loop, &from, &to);
    from.size = PIECE;
    assert_int_equal(fake_gpu_copies(), 0);

    /* A copy that has finished is visible already. */
    void *flush;
    OK(job.net.iflush(loop.receiver, 1, (void *[]){to.address}, (int[]){1}, &to.region, &flush));
    CHECK(!flush);
    buffer_free(&from);
    buffer_free(&to);
    loop_close(loop);
    OK(plugin_finalize(&job));
}

static void the_job_makes_no_copy_that_could_wait_for_its_own_kernel(void)
{
    rank_run(near, carry_and_count_copies);
    scene_settle();
}

static void more_small_messages_at_once_than_the_copier_has_slots(void)
{
    scene_stream(near, far,
                 &(struct stream){.count = 500,
                                  .size_max = 4 * KIB,
                                  .depth = 2 * SMALL_COPY_SLOTS,
                                  .memory = &shared_memory},
                 &vmm_memory);
}

static struct flow {
    void *comm;
    bool sends;
    pthread_t thread;
} flows[4];

static void *run_flow(void *argument)
{
    struct flow *flow = argument;
    unsigned number = (unsigned)(flow - flows);
    struct stream stream = {.seed = number,
                            .count = scaled(40, 8),
                            .size_max = 3 * PIECE,
                            .depth = 3,
                            .memory = flow->sends ? &legacy_memory : &vmm_memory};
    gpu_choose((int)number / 2);
    OK(flow->sends ? stream_send(flow->comm, &stream) : stream_receive(flow->comm, &stream));
    OK(flow->sends ? job.net.close_send(flow->comm) : job.net.close_recv(flow->comm));
    return NULL;
}

static void run_flows(void)
{
    job_start();
    /* A receive that no send will meet must not hold the pool's only piece. */
    struct loop idle = loop_open();
    struct buffer waiting = buffer_new(idle.receiver, &legacy_memory, 2 * PIECE);
    job_receive(idle.receiver, &waiting, 0);
    for (unsigned i = 0; i < COUNT(flows); i++) {
        flows[i].sends = i % 2 == (own_ferryd() == near);
        flows[i].comm = flows[i].sends ? job_connect(0) : job_accept(0);
        CHECK(pthread_create(&flows[i].thread, NULL, run_flow, &flows[i]) == 0);
    }
    for (unsigned i = 0; i < COUNT(flows); i++)
        pthread_join(flows[i].thread, NULL);
    buffer_free(&waiting);
    loop_close(idle);
    OK(plugin_finalize(&job));
}

static void connections_on_two_gpus_share_the_pool_both_ways(void)
{
    pair_run(near, run_flows, far, run_flows);
    scene_settle();
}

static bool is_victim;

static void note_progress(unsigned done)
{
    if (done == 5)
        rank_announce();
}

static void stream_endlessly(void *comm, bool sends)
{
    struct stream stream = {.seed = 7,
                            .size_max = 2 * PIECE,
                            .depth = 4,
                            .memory = sends ? &vmm_memory : &legacy_memory,
                            .is_over = rank_is_resumed,
                            .on_progress = note_progress};
    assert_int_equal(sends ? stream_send(comm, &stream) : stream_receive(comm, &stream),
                     is_victim ? NET_REMOTE_ERROR : NET_SUCCESS);
}

static void send_endlessly(void *sender)
{
    stream_endlessly(sender, true);
}

static void receive_endlessly(void *receiver)
{
    stream_endlessly(receiver, false);
}

static struct pair start_endless(bool victim)
{
    is_victim = victim;
    struct pair pair = scene_start(send_endlessly, receive_endlessly);
    rank_await(pair.sender);
    rank_await(pair.receiver);
    return pair;
}

static void end_endless(struct pair pair)
{
    uint64_t messages = ferryd_stats(far)->traffic->messages_received;
    AWAIT(ferryd_stats(far)->traffic->messages_received > messages + 10);
    rank_resume(pair.sender);
    pair_finish(pair);
    scene_settle();
}

static void a_killed_job_frees_its_imports_and_harms_no_other(void)
{
    struct pair bystanders = start_endless(false);
    for (int round = 0; round < 2; round++) {
        struct pair victims = start_endless(true);
        rank_kill(round ? victims.sender : victims.receiver);
        pair_finish(victims);
        AWAIT(ferryd_stats(near)->gpu_imports == 3 && ferryd_stats(far)->gpu_imports == 1);
    }
    end_endless(bystanders);
}

static void registrations_outlive_a_daemon(void)
{
    struct pair pair = start_endless(false);
    ferryd_kill(far);
    ferryd_start(far);
    AWAIT(ferryd_stats(far)->traffic->messages_received > 10);
    ferryd_stop(near);
    ferryd_start(near);
    end_endless(pair);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_size_boundary_between_gpus),
        CASE(gpu_memory_on_one_end_only),
        CASE(the_job_makes_no_copy_that_could_wait_for_its_own_kernel),
        CASE(more_small_messages_at_once_than_the_copier_has_slots),
        CASE(connections_on_two_gpus_share_the_pool_both_ways),
        CASE(a_killed_job_frees_its_imports_and_harms_no_other),
        CASE(registrations_outlive_a_daemon),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
