/* Links that flap, fall silent and come back. */
#include "tests/simulation/directed.h"

enum {
    MESSAGE = 16 << 10
};

static struct pair_of_nodes nodes;

/* With 32 sends in flight, of which the first few have arrived. */
static struct stream *start_busy_stream(unsigned cards, unsigned device)
{
    cluster_begin(1);
    nodes = two_nodes(cards);
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, device, 200, MESSAGE);
    RUN_UNTIL(stream->receiver.finished >= 9);
    return stream;
}

static void a_flap_is_survived_and_told_once(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_cut(nodes.a, &nodes.a->cards[0], OUTAGE_PORT_DOWN, 5 * SECOND);
    finish_stream(stream);
    rank_exit(nodes.on_a);
    RUN_UNTIL(list_is_empty(&nodes.a->node->jobs));
    assert_int_equal(machine_events(nodes.a, "fault", ""), 1);
    assert_int_equal(machine_events(nodes.a, "fault", nodes.b->address_text), 1);
    assert_int_equal(machine_events(nodes.a, "fault", "sim0"), 1);
    assert_int_equal(machine_events(nodes.a, "fault", "gone down 1 time"), 1);
    assert_int_equal(nodes.a->node->nics[0].flaps, 1);
    cluster_end();
}

static void a_lost_acknowledgement_doubles_nothing(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES, SECOND);
    cluster_run_for(10 * MILLISECOND);
    assert_true(stream->sender.finished < stream->receiver.finished);
    finish_stream(stream);
    cluster_end();
}

static void assert_fails_at_deadline(struct stream *stream, const char *cause)
{
    assert_in_range(await_failure(stream), DEADLINE - SECOND, DEADLINE + SECOND);
    assert_says(stream->sender.error, nodes.b->address_text);
    assert_says(stream->receiver.error, nodes.a->address_text);
    for (const struct side *side = &stream->sender; side <= &stream->receiver; side++) {
        assert_says(side->error, "NIC sim0");
        assert_says(side->error, cause);
    }
    assert_int_equal(machine_events(nodes.a, "error", ""), 1);
    cluster_end();
}

static void the_fabrics_first_error_reaches_both_ends(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    nodes.a->cards[0].error = "status 12";
    machine_cut(nodes.a, &nodes.a->cards[0], OUTAGE_BREAKS, NEVER);
    cluster_run_for(100 * MILLISECOND);
    nodes.a->cards[0].error = "status 5";
    assert_fails_at_deadline(stream, "status 12");
}

static void a_peer_that_never_answers_is_named(void **state)
{
    (void)state;
    cluster_begin(1);
    nodes = two_nodes(1);
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES, NEVER);
    assert_fails_at_deadline(start_stream(nodes.on_a, nodes.on_b, 1, 1, MESSAGE), "never answered");
}

static void a_peer_that_stops_answering_is_named(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES, NEVER);
    assert_fails_at_deadline(stream, "stopped answering");
}

static void passing_pings_do_not_put_off_the_deadline(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES_WRITES, NEVER);
    assert_fails_at_deadline(stream, "stopped answering");
}

/* Runs streams into a pool of one piece, on a fabric that loses writes, until all are over. */
static void queue_for_one_piece(unsigned count)
{
    nodes.b->gpu_way = FERRY__GPU_WAY__GPU_WAY_STAGED;
    nodes.b->settings.gpu.staging = 1 << 20;
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_LOSES_WRITES, NEVER);
    for (unsigned i = 0; i < count; i++) {
        struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 1, MESSAGE);
        stream->receiver.on_gpu = stream->may_fail = true;
    }
    RUN_UNTIL(streams_are_over());
}

static void queueing_for_a_staging_piece_does_not_put_off_the_deadline(void **state)
{
    (void)state;
    cluster_begin(1);
    nodes = two_nodes(1);
    queue_for_one_piece(3);
    for (unsigned i = 0; i < stream_count; i++)
        assert_says(streams[i]->sender.error, "no recovery within");
    cluster_end();
}

/* The connections take turns with the one piece, and each learns of the fault only in its turn. */
static void a_job_whose_connections_queue_for_staging_gets_an_error_at_the_deadline(void **state)
{
    (void)state;
    const uint64_t deadline = 4 * SECOND;
    cluster_begin(1);
    nodes = two_nodes(1);
    nodes.a->settings.peers.deadline = nodes.b->settings.peers.deadline = deadline;
    uint64_t cut_at = world.now, first = NEVER, last = 0;
    queue_for_one_piece(8);
    for (unsigned i = 0; i < stream_count; i++) {
        uint64_t waited = streams[i]->receiver.failed_at - cut_at;
        first = waited < first ? waited : first;
        last = waited > last ? waited : last;
    }
    assert_in_range(first, deadline, last);
    assert_in_range(last, first, deadline + SECOND);
    cluster_end();
}

static void separate_outages_do_not_add_up(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    stream->sender.next_post_at = world.now + 3 * DEADLINE;
    cluster_run_for(SECOND);
    for (int outage = 0; outage < 3; outage++) {
        machine_cut(nodes.a, &nodes.a->cards[0], OUTAGE_PORT_DOWN, 15 * SECOND);
        cluster_run_for(25 * SECOND);
    }
    finish_stream(stream);
    cluster_end();
}

static void a_slow_lane_with_no_other_rail_is_kept(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_cut(nodes.a, &nodes.a->cards[0], OUTAGE_STALLS, 5 * SECOND);
    finish_stream(stream);
    assert_int_equal(nodes.a->node->totals.resumes, 0);
    cluster_end();
}

static void a_daemon_that_stays_frozen_fails_its_peers(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    machine_process(nodes.b)->frozen_until = world.now + 2 * DEADLINE;
    assert_in_range(await_failure(stream), DEADLINE - SECOND, DEADLINE + SECOND);
    assert_says(stream->sender.error, nodes.b->address_text);
    assert_true(stream->receiver.failed_at);
    cluster_end();
}

static void a_restart_during_a_close_fails_no_delivered_send(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    RUN_UNTIL(stream->receiver.finished == stream->receive_count);
    machine_cut(nodes.a, &nodes.a->cards[0], OUTAGE_LOSES, SECOND);
    nodes.a->cut_off_until = world.now + SECOND;
    cluster_run_for(10 * MILLISECOND);
    assert_int_equal(stream->receiver.state, SIDE_CLOSING);
    assert_false(stream_is_complete(stream));
    nodes.a->downtime = nodes.b->downtime = 10 * MILLISECOND;
    machine_stop_daemon(nodes.a);
    machine_stop_daemon(nodes.b);
    finish_stream(stream);
    cluster_end();
}

static void a_senders_death_reaches_a_job_that_returns_later(void **state)
{
    (void)state;
    struct stream *stream = start_busy_stream(1, 1);
    stream->may_fail = true;
    nodes.b->downtime = 10 * MILLISECOND;
    machine_stop_daemon(nodes.b);
    RUN_UNTIL(!nodes.on_b->channel);
    rank_suspend(nodes.on_b);
    uint64_t died_at = world.now;
    rank_exit(nodes.on_a);
    cluster_run_for(SECOND);
    rank_resume(nodes.on_b);
    RUN_UNTIL(stream_is_over(stream));
    assert_in_range(stream->receiver.failed_at - died_at, SECOND, 2 * SECOND);
    assert_says(stream->receiver.error, "its job exited");
    cluster_end();
}

static void writes_stuck_on_a_dead_rail_give_their_staging_back(void **state)
{
    (void)state;
    cluster_begin(1);
    habits.like_tcp = true;
    nodes = two_nodes(2);
    nodes.a->gpu_way = FERRY__GPU_WAY__GPU_WAY_STAGED;
    nodes.a->settings.gpu.staging = 2 * STAGING_BUFFER_SIZE;
    /* This one shares the endpoint, and keeps it open. */
    struct stream *other = start_stream(nodes.on_a, rank_add(machine_add(2, 2)), 1, 1, MESSAGE);
    other->sender.linger = other->receiver.linger = 100 * DEADLINE;
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 400, MESSAGE);
    stream->sender.on_gpu = true;
    RUN_UNTIL(stream->receiver.finished);
    habits.holds_writes = true;
    machine_cut(nodes.b, &nodes.b->cards[0], OUTAGE_STALLS, NEVER);
    finish_stream(stream);
    cluster_end();
}

static void fail_over_and_back(unsigned device, enum outage outage)
{
    struct stream *stream = start_busy_stream(2, device);
    struct card *broken = &nodes.a->cards[0];
    uint64_t cut_at = world.now;
    machine_cut(nodes.a, broken, outage, 5 * SECOND);
    RUN_UNTIL(stream->receiver.finished >= 80);
    assert_true(world.now - cut_at < 2 * SECOND);

    stream->sender.next_post_at = cut_at + 10 * SECOND;
    cluster_run_for(stream->sender.next_post_at - world.now - 1);
    assert_int_equal(machine_events(nodes.a, "failover", ""), 1);
    assert_int_equal(machine_events(nodes.a, "failback", ""), 1);
    uint64_t written = broken->bytes_written;
    finish_stream(stream);
    assert_true(broken->bytes_written > written);
    cluster_end();
}

static void traffic_moves_to_the_devices_other_rail_and_back(void **state)
{
    (void)state;
    for (enum outage outage = 0; outage < OUTAGE_KINDS; outage++)
        fail_over_and_back(3, outage);
}

static void traffic_moves_to_a_spare_rail_and_back(void **state)
{
    (void)state;
    for (enum outage outage = 0; outage < OUTAGE_KINDS; outage++)
        fail_over_and_back(1, outage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flap_is_survived_and_told_once),
        cmocka_unit_test(a_lost_acknowledgement_doubles_nothing),
        cmocka_unit_test(the_fabrics_first_error_reaches_both_ends),
        cmocka_unit_test(a_peer_that_never_answers_is_named),
        cmocka_unit_test(a_peer_that_stops_answering_is_named),
        cmocka_unit_test(passing_pings_do_not_put_off_the_deadline),
        cmocka_unit_test(queueing_for_a_staging_piece_does_not_put_off_the_deadline),
        cmocka_unit_test(a_job_whose_connections_queue_for_staging_gets_an_error_at_the_deadline),
        cmocka_unit_test(separate_outages_do_not_add_up),
        cmocka_unit_test(a_slow_lane_with_no_other_rail_is_kept),
        cmocka_unit_test(a_daemon_that_stays_frozen_fails_its_peers),
        cmocka_unit_test(a_restart_during_a_close_fails_no_delivered_send),
        cmocka_unit_test(a_senders_death_reaches_a_job_that_returns_later),
        cmocka_unit_test(writes_stuck_on_a_dead_rail_give_their_staging_back),
        cmocka_unit_test(traffic_moves_to_the_devices_other_rail_and_back),
        cmocka_unit_test(traffic_moves_to_a_spare_rail_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
