/* What the client library makes of freezes, suspensions and refused replays. */
#include "tests/simulation/directed.h"

#define HOUR (3600 * SECOND)

static struct stream *start_slow_stream(struct pair_of_nodes nodes)
{
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 200, 100000);
    stream->sender.think = MILLISECOND;
    RUN_UNTIL(stream->receiver.finished >= 20);
    return stream;
}

/* A connection within one node, so that only the plugin can give up on it. */
static struct stream *start_local_stream(void)
{
    struct rank *rank = rank_add(machine_add(1, 1));
    struct stream *stream = start_stream(rank, rank, 1, 1, 1000);
    stream->sender.linger = stream->receiver.linger = 4 * DEADLINE;
    RUN_UNTIL(stream_is_complete(stream));
    return stream;
}

static void a_freeze_shorter_than_the_deadline_is_a_pause_whenever_it_begins(void **state)
{
    (void)state;
    for (uint64_t phase = 0; phase < 8 * SECOND; phase += 230 * MILLISECOND) {
        cluster_begin(1);
        const struct rank *rank = start_local_stream()->sender.rank;
        cluster_run_for(phase);
        machine_process(rank->machine)->frozen_until = world.now + DEADLINE - 10 * MILLISECOND;
        for (uint64_t until = world.now + DEADLINE + SECOND; world_step(until);)
            assert_false(rank->client->session.lost);
        cluster_end();
    }
}

static void a_longer_freeze_is_an_error_soon_after_the_deadline(void **state)
{
    (void)state;
    cluster_begin(1);
    const struct rank *rank = start_local_stream()->sender.rank;
    const struct session *session = &rank->client->session;
    uint64_t since = world.now;
    machine_process(rank->machine)->frozen_until = since + 2 * DEADLINE;
    RUN_UNTIL(session->lost);
    assert_in_range(world.now - since, DEADLINE,
                    DEADLINE + (session->latest.version < 2 ? 8 : 1) * SECOND);
    assert_says(session->lost_why.text, "silent for 30.0 s");
    cluster_run_for(2 * DEADLINE);
    cluster_end();
}

static void a_job_may_be_suspended_at_any_step(void **state)
{
    (void)state;
    for (unsigned steps = 0; steps < 150; steps += 3) {
        cluster_begin(steps);
        struct rank *rank = rank_add(machine_add(1, 1));
        const struct stream *stream = start_stream(rank, rank, 1, 2, 1000);
        for (unsigned i = 0; i < steps; i++)
            world_step(world.now + SECOND);
        rank_suspend(rank);
        cluster_run_for(5 * DEADLINE);
        rank_resume(rank);
        finish_stream(stream);
        cluster_end();
    }
}

static void a_suspension_does_not_count_as_the_daemons_absence(void **state)
{
    (void)state;
    cluster_begin(1);
    struct rank *rank = start_local_stream()->sender.rank;
    rank->machine->downtime = HOUR + DEADLINE / 2;
    machine_stop_daemon(rank->machine);
    cluster_run_for(SECOND);
    rank_suspend(rank);
    cluster_run_for(HOUR);
    rank_resume(rank);
    for (uint64_t until = world.now + 2 * DEADLINE; world_step(until);)
        assert_false(rank->client->session.lost);
    assert_int_equal(rank->client->session.state, SESSION_ATTACHED);
    cluster_end();
}

static void memory_that_can_no_longer_be_mapped_moves_to_a_shadow(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    const struct stream *stream = start_slow_stream(nodes);
    for (unsigned i = 0; i < machine_count; i++) {
        machines[i]->settings.memory.map_host = false;
        machine_stop_daemon(machines[i]);
    }
    finish_stream(stream);
    assert_true(stream->sender.shadow && stream->receiver.shadow);
    assert_int_equal(machine_events(nodes.a, "fault", "must be copied: memory.map_host"), 1);
    cluster_end();
}

static void a_lower_limit_is_named_to_both_jobs_and_the_operator(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    const struct stream *within = start_slow_stream(nodes);
    struct stream *beyond = start_slow_stream(nodes);
    assert_false(stream_is_complete(within));
    nodes.b->settings.limits.registrations = 1;
    machine_stop_daemon(nodes.b);
    assert_true(await_failure(beyond) < SECOND);
    assert_says(beyond->receiver.error, "limits.registrations is 1");
    assert_says(beyond->sender.error, "limits.registrations is 1");
    assert_true(machine_events(nodes.b, "error", "refuses what the job had before"));
    finish_stream(within);
    cluster_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_freeze_shorter_than_the_deadline_is_a_pause_whenever_it_begins),
        cmocka_unit_test(a_longer_freeze_is_an_error_soon_after_the_deadline),
        cmocka_unit_test(a_job_may_be_suspended_at_any_step),
        cmocka_unit_test(a_suspension_does_not_count_as_the_daemons_absence),
        cmocka_unit_test(memory_that_can_no_longer_be_mapped_moves_to_a_shadow),
        cmocka_unit_test(a_lower_limit_is_named_to_both_jobs_and_the_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
