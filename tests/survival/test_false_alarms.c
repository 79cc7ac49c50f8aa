/* What must not fail a job: repaired troubles, suspensions, and a successor with other settings. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/integration/scene.h"
#include "tests/survival/tools.h"

#define DEADLINE (3 * SECOND)
#define DEADLINE_SETTING "peers.deadline=3s"

enum {
    SLEEPERS = 6
};

static void sleep_for(uint64_t duration)
{
    clock_sleep_ms((unsigned)(duration / MILLISECOND));
}

static void send_at_the_end(void *sender)
{
    struct buffer message = buffer_new(sender, &shared_memory, 64 * KIB);
    buffer_fill(&message, 1);
    partner_meet();
    job_wait(job_send(sender, &message, 0));
    buffer_free(&message);
}

/* On libfabric, each such close fences the endpoint that the idle connection shares. */
static void close_others_meanwhile(void *receiver)
{
    struct buffer room = buffer_new(receiver, &shared_memory, 64 * KIB);
    void *receive = job_receive(receiver, &room, 0);
    for (uint64_t until = clock_now() + DEADLINE + 2 * SECOND; clock_now() < until;) {
        struct loop loop = loop_open();
        job_receive(loop.receiver, &room, 0);
        sleep_for(200 * MILLISECOND);
        OK(job.net.close_recv(loop.receiver));
        OK(job.net.close_send(loop.sender));
    }
    partner_meet();
    job_wait(receive);
    buffer_check(&room, 1);
    buffer_free(&room);
}

static void an_idle_connection_outlives_any_number_of_closes_beside_it(void)
{
    near = FERRYD_NEW(NEAR, DEADLINE_SETTING);
    far = FERRYD_NEW(FAR, DEADLINE_SETTING);
    scene_prepare();
    scene_run(send_at_the_end, close_others_meanwhile);
}

static void register_until_told(void)
{
    job_start();
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &shared_memory, 8 * KIB);
    rank_announce();
    while (!rank_is_resumed()) {
        struct buffer to = buffer_new(loop.receiver, &shared_memory, 8 * KIB);
        buffer_free(&to);
    }
    loop_carry(loop, &from, &from);
}

/* Most are stopped in the middle of a call, and each misses a restart of its daemon. */
static void suspended_jobs_go_on_when_they_wake(void)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR, DEADLINE_SETTING);
    struct rank *ranks[SLEEPERS];
    for (unsigned i = 0; i < SLEEPERS; i++) {
        rank_await(ranks[i] = rank_start(ferryd, register_until_told));
        sleep_for(5 * MILLISECOND);
        CHECK(kill(ranks[i]->pid, SIGSTOP) == 0);
    }
    ferryd_kill(ferryd);
    ferryd_start(ferryd);
    /* Longer than any call waits for a daemon. */
    sleep_for(11 * SECOND);
    for (unsigned i = 0; i < SLEEPERS; i++) {
        CHECK(kill(ranks[i]->pid, SIGCONT) == 0);
        rank_resume(ranks[i]);
    }
    for (unsigned i = 0; i < SLEEPERS; i++)
        rank_finish(ranks[i]);
}

static void (*meddle)(const struct buffer *buffer);
static const char *refusal;

static void carry_across_a_restart(void)
{
    job_start();
    struct loop loop = loop_open();
    struct buffer from = buffer_new(loop.sender, &shared_memory, 64 * KIB);
    struct buffer to = buffer_new(loop.receiver, &shared_memory, 64 * KIB);
    if (meddle)
        meddle(&to);
    loop_carry(loop, &from, &to);
    rank_pause();
    if (!refusal) {
        loop_carry(loop, &from, &to);
        return;
    }
    void *receive;
    CHECK(job_try_receive(loop.receiver, 1, &to, (int[]){0}, &receive) == NET_SYSTEM_ERROR ||
          job_try_wait(receive, NULL) == NET_SYSTEM_ERROR);
    CHECK_SAYS(job_warning(), refusal);
}

static struct ferryd *restart_with(const char *setting)
{
    struct ferryd *ferryd = FERRYD_RUN(NEAR);
    struct rank *rank = rank_start(ferryd, carry_across_a_restart);
    rank_await(rank);
    ferryd_stop(ferryd);
    ferryd_set(ferryd, setting);
    ferryd_start(ferryd);
    rank_resume(rank);
    rank_finish(rank);
    meddle = NULL;
    refusal = NULL;
    return ferryd;
}

static void split_the_mapping(const struct buffer *buffer)
{
    CHECK(madvise(buffer->address + 16 * KIB, (size_t)getpagesize(), MADV_DONTFORK) == 0);
}

static void a_buffer_whose_mapping_was_split_outlives_a_restart(void)
{
    meddle = split_the_mapping;
    restart_with("log.level=info");
}

static void a_successor_that_may_not_map_memory_copies_it(void)
{
    CHECK(has_event(restart_with("memory.map_host=no"), "fault", "memory.map_host"));
}

static void a_successors_lower_limit_is_named_to_the_job_and_the_operator(void)
{
    refusal = "limits.registrations is 1";
    CHECK(has_event(restart_with("limits.registrations=1"), "error", "limits.registrations is 1"));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(an_idle_connection_outlives_any_number_of_closes_beside_it),
        CASE(suspended_jobs_go_on_when_they_wake),
        CASE(a_buffer_whose_mapping_was_split_outlives_a_restart),
        CASE_IF(a_successor_that_may_not_map_memory_copies_it, needs_mapping),
        CASE(a_successors_lower_limit_is_named_to_the_job_and_the_operator),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
