/* Connections that cannot be made, and pings. */
#include <string.h>

#include "proto/version.h"
#include "tests/simulation/directed.h"

static struct stream *start_across_swapped_subnets(bool routed, bool names_differ)
{
    cluster_begin(1);
    habits.routed = routed;
    struct pair_of_nodes nodes = two_nodes(2);
    if (names_differ)
        strcpy(nodes.b->cards[0].info.name, "other0");
    subnet_parse("10.0.1.2/24", &nodes.b->cards[0].info.subnet);
    subnet_parse("10.0.0.2/24", &nodes.b->cards[1].info.subnet);
    return start_stream(nodes.on_a, nodes.on_b, 1, 4, 1000);
}

static void rails_on_other_subnets_name_the_nic_that_would_match(void **state)
{
    (void)state;
    struct stream *stream = start_across_swapped_subnets(false, true);
    assert_true(await_failure(stream) < DEADLINE + DEADLINE / 3);
    for (const struct side *side = &stream->sender; side <= &stream->receiver; side++) {
        assert_says(side->error, "10.0.0.1");
        assert_says(side->error, "10.0.1.2");
        assert_says(side->error, "sim1");
        assert_says(side->error, "would match");
    }
    cluster_end();
}

static void routed_subnets_are_allowed(void **state)
{
    (void)state;
    finish_stream(start_across_swapped_subnets(true, true));
    cluster_end();
}

static void swapped_rails_are_paired_by_subnet(void **state)
{
    (void)state;
    finish_stream(start_across_swapped_subnets(false, false));
    cluster_end();
}

/* A connection that stays open, and may be refused. */
static struct stream *hold_connection(struct rank *from, struct rank *to)
{
    struct stream *stream = start_stream(from, to, 1, 1, 1000);
    stream->sender.linger = stream->receiver.linger = DEADLINE;
    stream->may_fail = true;
    RUN_UNTIL(stream_is_complete(stream) || stream_is_over(stream));
    return stream;
}

static void a_job_that_takes_every_queue_pair_is_named(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    struct card *card = &nodes.a->cards[0];
    card->most_links = 8;
    struct stream *bystander = start_stream(nodes.on_a, nodes.on_b, 1, 100, 1000);
    bystander->sender.think = 100 * MILLISECOND;
    bystander->sender.linger = bystander->receiver.linger = SECOND;
    RUN_UNTIL(bystander->receiver.finished);
    unsigned baseline = card_objects(card);

    struct rank *greedy = rank_add(nodes.a);
    const struct stream *last;
    uint64_t asked_at;
    do {
        asked_at = world.now;
        last = hold_connection(greedy, nodes.on_b);
    } while (!last->sender.failed_at);
    assert_true(last->sender.failed_at - asked_at < SECOND);
    assert_says(last->sender.error, "no more queue pairs");
    assert_says(last->sender.error, "6 for rank3 (pid 3)");

    rank_exit(greedy);
    RUN_UNTIL(card_objects(card) == baseline);
    finish_stream(bystander);
    assert_true(stream_is_complete(hold_connection(nodes.on_a, nodes.on_b)));
    cluster_end();
}

static void a_job_that_gets_no_domain_is_told_who_holds_the_nic(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    nodes.a->cards[0].most_domains = 4;
    assert_true(stream_is_complete(hold_connection(nodes.on_a, nodes.on_b)));
    for (int i = 1; i < 4; i++)
        assert_true(stream_is_complete(hold_connection(rank_add(nodes.a), nodes.on_b)));
    const struct stream *refused = hold_connection(rank_add(nodes.a), nodes.on_b);
    assert_says(refused->sender.error, "no more protection domains");
    assert_says(refused->sender.error, "rank1 (pid 1)");

    rank_exit(nodes.on_a);
    cluster_run_for(SECOND);
    assert_true(stream_is_complete(hold_connection(rank_add(nodes.a), nodes.on_b)));
    cluster_end();
}

/* The NIC refuses addresses that CUDA IPC has imported. */
static struct stream *receive_into_gpu(Ferry__GpuWay mechanism)
{
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    nodes.b->gpu_way = mechanism;
    nodes.b->cards[0].refuses_cuda_addresses = true;
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 4, 100000);
    stream->receiver.on_gpu = true;
    return stream;
}

static void imported_memory_that_the_nic_refuses_fails_only_its_registration(void **state)
{
    (void)state;
    struct stream *stream = receive_into_gpu(FERRY__GPU_WAY__GPU_WAY_PEERMEM);
    stream->may_fail = true;
    RUN_UNTIL(stream_is_over(stream));
    assert_says(stream->receiver.error, "NIC sim0: cannot register GPU memory: Bad address");
    finish_stream(start_stream(stream->sender.rank, stream->receiver.rank, 1, 4, 100000));
    cluster_end();
}

static void a_dmabuf_or_staging_serves_where_imported_memory_does_not(void **state)
{
    (void)state;
    finish_stream(receive_into_gpu(FERRY__GPU_WAY__GPU_WAY_DMABUF));
    assert_int_equal(machines[1]->node->totals.mechanisms[MECHANISM_GPU_DMABUF], 1);
    cluster_end();
    finish_stream(receive_into_gpu(FERRY__GPU_WAY__GPU_WAY_STAGED));
    assert_int_equal(machines[1]->node->totals.mechanisms[MECHANISM_GPU_STAGED], 1);
    cluster_end();
}

static void a_peer_of_another_version_is_refused_at_once(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    nodes.b->claimed_version = PEER_VERSION + 90;
    struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 1, 1000);
    assert_true(await_failure(stream) < SECOND);
    assert_says(stream->sender.error, "speaks protocol versions 9");
    assert_says(stream->sender.error, "upgrade the older");
    cluster_end();
}

static void a_protocol_that_the_path_does_not_keep_is_refused(void **state)
{
    (void)state;
    for (int demanding = 0; demanding < 2; demanding++) {
        cluster_begin(1);
        habits.order = ORDER_LL;
        struct pair_of_nodes nodes = two_nodes(1);
        (demanding ? nodes.on_a : nodes.on_b)->order = ORDER_LL128;
        struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 1, 1000);
        assert_true(await_failure(stream) < SECOND);
        assert_says(stream->sender.error, "NCCL_PROTO=^LL128");
        assert_says(stream->receiver.error, "NCCL_PROTO=^LL128");
        cluster_end();
    }
}

static const Ferry__PingResult *ping(struct machine *from, const char *address)
{
    struct channel *channel = machine_ping(from, address);
    const struct parcel *parcel;
    RUN_UNTIL((parcel = channel_take(channel)));
    channel_close(channel);
    const Ferry__Reply *reply = (void *)parcel_open(parcel, &ferry__reply__descriptor);
    assert_int_equal(reply->kind_case, FERRY__REPLY__KIND_PING);
    return reply->ping;
}

static void a_ping_tries_each_rail_that_has_been_up(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(3);
    machine_cut(nodes.a, &nodes.a->cards[1], OUTAGE_PORT_DOWN, NEVER);
    machine_cut(nodes.b, &nodes.b->cards[2], OUTAGE_LOSES, NEVER);
    cluster_run_for(SECOND);
    const Ferry__PingResult *result = ping(nodes.a, nodes.b->address_text);
    assert_int_equal(result->n_rails, 2);
    assert_true(result->rails[0]->ok);
    assert_string_equal(result->rails[0]->remote_nic, "sim0");
    assert_in_range(result->rails[0]->round_trip_ns, 4 * MICROSECOND, 5 * MILLISECOND);
    assert_false(result->rails[1]->ok);
    assert_string_equal(result->rails[1]->nic, "sim2");
    assert_says(result->rails[1]->reason, "never answered");
    cluster_end();
}

static void a_ping_to_no_daemon_says_so(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    nodes.b->downtime = 2 * SECOND;
    cluster_run_for(SECOND);
    machine_stop_daemon(nodes.b);
    cluster_run_for(MILLISECOND);
    const Ferry__PingResult *result = ping(nodes.a, nodes.b->address_text);
    assert_false(result->rails[0]->ok);
    assert_says(result->rails[0]->reason, "channel to its daemon");
    cluster_end();
}

/* In a repair, the sender may doze before the receiver's worker has been given the connection. */
static void a_receiver_that_is_slow_to_resume_causes_no_second_fault(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 200; seed++) {
        cluster_begin(seed);
        habits.settles_later = habits.tells_lengths = habits.has_boards = true;
        struct pair_of_nodes nodes = two_nodes(2);
        nodes.a->settings.engine.spin = 0;
        struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 3, 2, 100000);
        stream->receiver.next_post_at = world.now + DEADLINE;
        cluster_run_for(SECOND);
        machine_move_address(nodes.b, &nodes.b->cards[0]);
        finish_stream(stream);
        assert_int_equal(machine_events(nodes.a, "fault", "stopped answering"), 0);
        cluster_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rails_on_other_subnets_name_the_nic_that_would_match),
        cmocka_unit_test(swapped_rails_are_paired_by_subnet),
        cmocka_unit_test(routed_subnets_are_allowed),
        cmocka_unit_test(a_job_that_takes_every_queue_pair_is_named),
        cmocka_unit_test(a_job_that_gets_no_domain_is_told_who_holds_the_nic),
        cmocka_unit_test(imported_memory_that_the_nic_refuses_fails_only_its_registration),
        cmocka_unit_test(a_dmabuf_or_staging_serves_where_imported_memory_does_not),
        cmocka_unit_test(a_peer_of_another_version_is_refused_at_once),
        cmocka_unit_test(a_protocol_that_the_path_does_not_keep_is_refused),
        cmocka_unit_test(a_ping_tries_each_rail_that_has_been_up),
        cmocka_unit_test(a_ping_to_no_daemon_says_so),
        cmocka_unit_test(a_receiver_that_is_slow_to_resume_causes_no_second_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
