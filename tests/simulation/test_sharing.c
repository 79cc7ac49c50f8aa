/* How bytes are divided between rails, and between jobs. */
#include <stdio.h>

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
    struct weight_list *classes = &nodes.a->settings.shares.classes;
    struct rank *heavy = rank_add(nodes.a);
    heavy->job_class = "heavy";
    classes->count = 1;
    classes->entries[0].weight = 3;
    snprintf(classes->entries[0].name, sizeof classes->entries[0].name, "%s", heavy->job_class);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rails_carry_in_proportion_to_their_speed),
        cmocka_unit_test(jobs_share_a_nic_by_weight_and_not_by_connections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
