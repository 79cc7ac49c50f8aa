/* How bytes are divided between rails, and between jobs. */
#include "tests/simulation/directed.h"

enum {
    MESSAGE = 512 << 10
};

static void rails_carry_in_proportion_to_their_speed(void **state)
{
    (void)state;
    for (int like_tcp = 0; like_tcp < 2; like_tcp++) {
        cluster_begin(1);
        habits.like_tcp = like_tcp;
        struct pair_of_nodes nodes = two_nodes(2);
        /* The slower end of a rail decides. */
        nodes.b->cards[1].info.speed_mbps = nodes.a->cards[0].info.speed_mbps / 4;
        finish_stream(start_stream(nodes.on_a, nodes.on_b, 3, 100, MESSAGE));
        const struct card *cards = nodes.a->cards;
        assert_int_equal(cards[0].bytes_written + cards[1].bytes_written, 100 * MESSAGE);
        assert_in_range(100 * cards[0].bytes_written / cards[1].bytes_written, 380, 420);
        cluster_end();
    }
}

static void jobs_share_a_nic_by_weight_and_not_by_connections(void **state)
{
    (void)state;
    cluster_begin(1);
    struct pair_of_nodes nodes = two_nodes(1);
    struct rank *heavy = rank_add(nodes.a);
    heavy->job_class = "heavy";
    machine_set(nodes.a, "shares.classes", "heavy:3");
    nodes.a->cards[0].info.speed_mbps = 10000;

    const struct side *of_heavy = &start_stream(heavy, nodes.on_b, 1, 1000, MESSAGE)->receiver;
    const struct side *first = &start_stream(nodes.on_a, nodes.on_b, 1, 1000, MESSAGE)->receiver;
    const struct side *second = &start_stream(nodes.on_a, nodes.on_b, 1, 1000, MESSAGE)->receiver;
    RUN_UNTIL(of_heavy->finished >= 60);
    unsigned heavy_before = of_heavy->finished, light_before = first->finished + second->finished;
    RUN_UNTIL(first->finished + second->finished >= light_before + 60);
    assert_in_range(of_heavy->finished - heavy_before, 170, 190);
    cluster_end();
}

/* Two jobs on one node, each fed by a job of another, where no weight is set. */
static void start_receivers(const struct side *receivers[2], uint64_t think_of_heavy)
{
    struct pair_of_nodes nodes = two_nodes(1);
    struct rank *heavy = rank_add(nodes.b);
    heavy->job_class = "heavy";
    machine_set(nodes.b, "shares.classes", "heavy:4");
    nodes.a->cards[0].info.speed_mbps = 10000;
    struct stream *to_heavy = start_stream(rank_add(nodes.a), heavy, 1, 2000, MESSAGE);
    to_heavy->sender.think = think_of_heavy;
    receivers[0] = &to_heavy->receiver;
    receivers[1] = &start_stream(nodes.on_a, nodes.on_b, 1, 2000, MESSAGE)->receiver;
}

static void receivers_share_a_nic_by_weight(void **state)
{
    (void)state;
    for (int like_tcp = 0; like_tcp < 2; like_tcp++) {
        const struct side *receivers[2];
        cluster_begin(1);
        habits.like_tcp = like_tcp;
        start_receivers(receivers, 0);
        RUN_UNTIL(receivers[0]->finished >= 200);
        unsigned heavy_before = receivers[0]->finished, light_before = receivers[1]->finished;
        RUN_UNTIL(receivers[1]->finished >= light_before + 300);
        assert_in_range(receivers[0]->finished - heavy_before, 1140, 1260);
        cluster_end();
    }
}

static void a_heavy_receiver_with_little_to_receive_leaves_the_rest_to_others(void **state)
{
    (void)state;
    const struct side *receivers[2];
    cluster_begin(1);
    start_receivers(receivers, 10 * MILLISECOND);
    RUN_UNTIL(receivers[1]->finished >= 20);
    unsigned before = receivers[0]->finished + receivers[1]->finished;
    cluster_run_for(200 * MILLISECOND);
    /* The link takes 477 in that time, and a few more were under way before it. */
    assert_in_range(receivers[0]->finished + receivers[1]->finished - before, 450, 485);
    cluster_end();
}

static void a_cap_holds_for_all_of_a_classs_jobs_at_either_end_and_any_size(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 4; i++) {
        bool at_sender = i & 1;
        uint32_t size = i & 2 ? MESSAGE : 400;
        cluster_begin(1);
        struct pair_of_nodes nodes = two_nodes(2);
        struct machine *capped = at_sender ? nodes.a : nodes.b;
        machine_set(capped, "shares.class_caps", i & 2 ? "batch:1000Mbit" : "batch:1Mbit");
        const struct side *receivers[2];
        for (unsigned job = 0; job < 2; job++) {
            struct rank *from = rank_add(nodes.a), *to = rank_add(nodes.b);
            from->job_class = to->job_class = "batch";
            receivers[job] = &start_stream(from, to, 1 << job, 2000, size)->receiver;
        }
        RUN_UNTIL(receivers[0]->finished + receivers[1]->finished >= 100);
        unsigned before = receivers[0]->finished + receivers[1]->finished;
        cluster_run_for(SECOND);
        uint64_t bits =
            UINT64_C(8) * size * (receivers[0]->finished + receivers[1]->finished - before);
        assert_in_range(bits / (i & 2 ? 1000000 : 1000), 970, 1030);
        cluster_end();
    }
}

static void drain(struct machine *machine, unsigned card, bool on)
{
    assert_non_null(machine_drain(machine, &machine->cards[card], on));
}

/* Which of the sender's cards carry the stream once it has settled, as a mask. */
static unsigned cards_in_use(struct stream *stream, const struct machine *sender, uint64_t settling)
{
    stream->sender.next_post_at = world.now + settling;
    cluster_run_for(settling);
    uint64_t before[] = {sender->cards[0].bytes_written, sender->cards[1].bytes_written};
    unsigned finished = stream->receiver.finished;
    RUN_UNTIL(stream->receiver.finished >= finished + 20);
    return (sender->cards[0].bytes_written > before[0]) |
           (sender->cards[1].bytes_written > before[1]) << 1;
}

static void traffic_leaves_a_drained_nic_and_returns(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 4; i++) {
        unsigned own = i & 2 ? 3 : 1;
        cluster_begin(1);
        struct pair_of_nodes nodes = two_nodes(2);
        struct machine *drained = i & 1 ? nodes.a : nodes.b;
        struct stream *stream = start_stream(nodes.on_a, nodes.on_b, own, 200, MESSAGE);
        assert_int_equal(cards_in_use(stream, nodes.a, 0), own);
        drain(drained, 0, true);
        assert_int_equal(cards_in_use(stream, nodes.a, 100 * MILLISECOND), 2);
        drain(drained, 0, false);
        assert_int_equal(cards_in_use(stream, nodes.a, 2 * SECOND), own);
        finish_stream(stream);
        cluster_end();
    }
}

static void a_job_with_no_other_way_keeps_a_drained_nic(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 2 * OUTAGE_KINDS; i++) {
        bool at_sender = i % 2;
        cluster_begin(1);
        struct pair_of_nodes nodes = two_nodes(2);
        struct stream *stream = start_stream(nodes.on_a, nodes.on_b, 1, 120, MESSAGE);
        machine_cut(nodes.b, &nodes.b->cards[1], (enum outage)(i / 2), NEVER);
        assert_int_equal(cards_in_use(stream, nodes.a, 0), 1);
        drain(at_sender ? nodes.a : nodes.b, 0, true);
        finish_stream(stream);
        cluster_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rails_carry_in_proportion_to_their_speed),
        cmocka_unit_test(jobs_share_a_nic_by_weight_and_not_by_connections),
        cmocka_unit_test(receivers_share_a_nic_by_weight),
        cmocka_unit_test(a_heavy_receiver_with_little_to_receive_leaves_the_rest_to_others),
        cmocka_unit_test(a_cap_holds_for_all_of_a_classs_jobs_at_either_end_and_any_size),
        cmocka_unit_test(traffic_leaves_a_drained_nic_and_returns),
        cmocka_unit_test(a_job_with_no_other_way_keeps_a_drained_nic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
