/* How registering, and the pause at a restart, grow with the number of separate shared buffers.
 *
 * usage: bench_resume [--buffers N] [--old-kernel 1] */
#include <stdio.h>

#include "tests/survival/tools.h"

enum {
    RESTARTS = 5
};

static unsigned most, count;

static void hold_buffers(void)
{
    void *sender, *receiver;
    struct buffer *buffers = calloc(count, sizeof *buffers);
    job_start();
    job_connect_to_self(&sender, &receiver);
    for (unsigned i = 0; i < count; i++)
        buffers[i] = buffer_allocate(&shared_memory, 8 * KIB);
    uint64_t began = clock_now();
    for (unsigned i = 0; i < count; i++)
        OK(buffer_register(&buffers[i], sender));
    printf("# %u buffers: regMr takes %.0f us each\n", count,
           to_ms(clock_now() - began) * 1000 / count);
    fflush(stdout);
    for (unsigned restart = 1; restart <= RESTARTS; restart++) {
        rank_pause();
        buffer_fill(&buffers[0], restart);
        void *receive = job_receive(receiver, &buffers[count - 1], 0);
        job_wait(job_send(sender, &buffers[0], 0));
        job_wait(receive);
        buffer_check(&buffers[count - 1], restart);
    }
    rank_pause();
    free(buffers);
}

static uint64_t median_pause(unsigned buffers)
{
    uint64_t pauses[RESTARTS];
    struct ferryd *ferryd = FERRYD_RUN(NEAR);
    count = buffers;
    struct rank *rank = rank_start(ferryd, hold_buffers);
    rank_await(rank);
    for (unsigned i = 0; i < RESTARTS; i++) {
        ferryd_kill(ferryd);
        ferryd_start(ferryd);
        uint64_t began = clock_now();
        rank_resume(rank);
        rank_await(rank);
        pauses[i] = clock_now() - began;
        assert_int_equal(ferryd_stats(ferryd)->ways->host_mapped, count);
    }
    rank_resume(rank);
    rank_finish(rank);
    sort_times(pauses, RESTARTS);
    printf("# %u buffers: resumed %.0f ms after the new daemon was up (median of %d)\n", count,
           to_ms(pauses[RESTARTS / 2]), RESTARTS);
    return pauses[RESTARTS / 2];
}

static void resume(void)
{
    uint64_t few = median_pause(most / 10), many = median_pause(most);
    printf("# ten times the buffers take %.1f times as long\n", (double)many / (double)few);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE_IF(resume, needs_mapping)};
    (void)argc;
    most = take_option(argv, "--buffers", 10000);
    if (take_option(argv, "--old-kernel", 0))
        pose_as_old_kernel();
    return HARNESS_RUN(argv, NULL, cases);
}
