/* The rules, on jobs that the trainer cannot make: ranks joined by NVLink, ties, and nonsense. */
#include <stdlib.h>
#include <string.h>

#include "daemon/verdict/verdict.h"
#include "proto/peer.pb-c.h"
#include "tests/unit/unit.h"

enum {
    RANKS = 8,
    LONG_MS = 40000,
    SAMPLES = 10,
};

static struct scratch scratch;
static Ferry__View *views[RANKS];
static Ferry__Edge *to_next[RANKS], *from_previous[RANKS];

static Ferry__Membership *membership(unsigned rank)
{
    return views[rank]->progress->memberships[0];
}

static void call(unsigned rank, const char *name)
{
    Ferry__Membership *in = membership(rank);
    Ferry__Call *made = SCRATCH_NEW(&scratch, call);
    made->name = (char *)name;
    made->number = ++in->calls;
    made->digest = (in->n_recent ? in->recent[in->n_recent - 1]->digest : 0) * 31 + strlen(name);
    in->recent[in->n_recent++] = made;
}

static Ferry__Edge *add_edge(unsigned rank, unsigned peer, bool sends)
{
    Ferry__Edge *edge = views[rank]->edges[views[rank]->n_edges++] = SCRATCH_NEW(&scratch, edge);
    edge->peer_key = peer + 1;
    edge->peer_address = scratch_text(&scratch, "address%u", peer);
    edge->nic = (char *)"nic";
    edge->sends = sends;
    edge->bytes = edge->job_bytes = 1000000;
    edge->wire_us = 1000000;
    edge->moved_at = sends ? 2 : 1;
    return edge;
}

static void add_rank(unsigned rank, unsigned node)
{
    Ferry__View *view = views[rank] = SCRATCH_NEW(&scratch, view);
    view->names = SCRATCH_NEW(&scratch, names);
    view->names->key = rank + 1;
    view->names->process = SCRATCH_NEW(&scratch, process);
    view->names->process->host = scratch_text(&scratch, "node%u", node);
    view->names->process->pid = 100 + rank;
    view->names->process->rank = (int)rank;
    view->node = node + 1000;
    view->window_ms = 10000;
    view->edges = scratch_alloc(&scratch, 2, sizeof(Ferry__Edge *));
    view->progress = SCRATCH_NEW(&scratch, progress);
    view->progress->n_memberships = 1;
    view->progress->memberships = scratch_alloc(&scratch, 1, sizeof(Ferry__Membership *));
    Ferry__Membership *in = view->progress->memberships[0] = SCRATCH_NEW(&scratch, membership);
    in->communicator = 0xabc;
    in->rank = rank;
    in->ranks = RANKS;
    in->recent = scratch_alloc(&scratch, 8, sizeof(Ferry__Call *));
    call(rank, "AllReduce");
}

/* A ring in which only the hops between nodes are connections. */
static void make_ring(unsigned per_node)
{
    scratch_clear(&scratch);
    for (unsigned rank = 0; rank < RANKS; rank++) {
        add_rank(rank, rank / per_node);
        to_next[rank] =
            rank % per_node == per_node - 1 ? add_edge(rank, (rank + 1) % RANKS, true) : NULL;
        from_previous[rank] =
            rank % per_node ? NULL : add_edge(rank, (rank + RANKS - 1) % RANKS, false);
    }
}

static void make_all_wait(void)
{
    for (unsigned rank = 0; rank < RANKS; rank++) {
        views[rank]->quiet_ms = LONG_MS;
        if (!from_previous[rank])
            continue;
        from_previous[rank]->wait = FERRY__EDGE__WAIT__PEER;
        from_previous[rank]->waited_ms = LONG_MS;
    }
}

/* It waits for `mean` thousandths of the time, give or take `swing`. */
static void set_load(unsigned rank, unsigned mean, unsigned swing)
{
    Ferry__Load *load = SCRATCH_NEW(&scratch, load);
    views[rank]->n_loads = 1;
    views[rank]->loads = scratch_alloc(&scratch, 1, sizeof(Ferry__Load *));
    views[rank]->loads[0] = load;
    load->rank = (int)rank;
    load->waited = scratch_alloc(&scratch, SAMPLES, sizeof *load->waited);
    for (; load->n_waited < SAMPLES; load->n_waited++)
        load->waited[load->n_waited] = load->n_waited % 2 ? mean + swing : mean - swing;
    /* In 100 steps. */
    load->waited_us = mean * UINT64_C(10000);
    load->squared = load->waited_us * load->waited_us / 100;
}

static const Ferry__Verdict *judge(void)
{
    struct findings findings = {.stuck_ms = 5000};
    for (unsigned rank = 0; rank < RANKS; rank++)
        if (views[rank])
            findings_add(&findings, &scratch, scratch_pack(&scratch, &views[rank]->base));
    return verdict_reach(&findings, &scratch);
}

/* A NULL host stands for no culprit. */
static const Ferry__Verdict *expect(const char *name, const char *host, int rank)
{
    const Ferry__Verdict *verdict = judge();
    assert_string_equal(verdict->verdict, name);
    assert_string_equal(verdict->culprit ? verdict->culprit->host : "none", host ?: "none");
    assert_int_equal(verdict->culprit ? verdict->culprit->rank : -1, rank);
    return verdict;
}

static void a_laggard_needs_no_connection_of_its_own(void **state)
{
    (void)state;
    make_ring(4);
    make_all_wait();
    for (unsigned rank = 0; rank < RANKS; rank++)
        if (rank != 5)
            call(rank, "AllReduce");
    const Ferry__Verdict *verdict = expect("not_called", "node1", 5);
    assert_string_equal(verdict->summary, "rank 5 (node1, pid 105) has not called AllReduce 2, for "
                                          "which 7 ranks have waited 40 s");
    assert_string_equal(verdict->communicator, "0000000000000abc");
}

static void a_call_that_only_one_rank_makes_blames_no_other(void **state)
{
    (void)state;
    make_ring(1);
    call(3, "Broadcast");
    views[3]->quiet_ms = from_previous[3]->waited_ms = LONG_MS;
    from_previous[3]->wait = FERRY__EDGE__WAIT__PEER;
    expect("not_called", NULL, -1);
}

static void a_mismatch_between_halves_blames_neither(void **state)
{
    (void)state;
    make_ring(1);
    make_all_wait();
    for (unsigned rank = 0; rank < RANKS; rank++)
        call(rank, rank % 2 ? "Reduce" : "AllGather");
    expect("mismatch", NULL, -1);
}

static void a_cpu_that_runs_less_far_ahead_is_not_to_blame(void **state)
{
    (void)state;
    make_ring(1);
    make_all_wait();
    for (unsigned rank = 1; rank < RANKS; rank++)
        call(rank, "AllReduce");
    from_previous[6]->moved_at = 3;
    expect("gpu", "node6", 6);
}

static void behind_nvlink_only_the_node_is_known(void **state)
{
    (void)state;
    make_ring(4);
    make_all_wait();
    from_previous[4]->moved_at = 3;
    assert_int_equal(expect("gpu", "node1", -1)->culprit->pid, 0);
}

static void with_a_node_unseen_a_turn_proves_nothing(void **state)
{
    (void)state;
    make_ring(1);
    make_all_wait();
    from_previous[6]->moved_at = 3;
    views[2] = NULL;
    to_next[1]->peer_is_old = from_previous[3]->peer_is_old = true;
    const Ferry__Verdict *verdict = expect("unknown", NULL, -1);
    assert_int_equal(verdict->n_old, 1);
    assert_string_equal(verdict->old[0], "address2");
}

static void a_job_that_is_suspended_whole_has_no_culprit(void **state)
{
    (void)state;
    make_ring(1);
    for (unsigned rank = 0; rank < RANKS; rank++)
        views[rank]->stopped_ms = LONG_MS + rank;
    expect("stopped", NULL, -1);
}

static void a_port_that_is_down_is_the_guilty_end(void **state)
{
    (void)state;
    make_ring(1);
    to_next[2]->state = from_previous[3]->state = FERRY__EDGE__STATE__RECOVERING;
    to_next[2]->waited_ms = from_previous[3]->waited_ms = LONG_MS;
    from_previous[3]->port_is_down = true;
    assert_string_equal(expect("link", "node3", 3)->other_end->host, "node2");
}

static void a_slow_link_must_cost_something(void **state)
{
    (void)state;
    make_ring(1);
    to_next[2]->wire_us *= 2;
    expect("ok", NULL, -1);
    to_next[2]->wire_us *= 2;
    expect("slow_link", "node2", 2);
    from_previous[3]->other_bytes = from_previous[3]->job_bytes;
    expect("competing_job", "node3", -1);
}

static void a_wait_for_a_core_is_not_the_links_fault(void **state)
{
    (void)state;
    make_ring(1);
    to_next[2]->wire_us *= 4;
    views[4]->starved_us = 3000000;
    expect("slow_link", "node2", 2);
    views[3]->starved_us = 3000000;
    expect("short_of_cpu", "node3", 3);
    views[2]->starved_us = views[3]->starved_us = 2000000;
    expect("ok", NULL, -1);
    to_next[2]->wire_us *= 2;
    expect("slow_link", "node2", 2);
}

static void a_sound_link_speaks_for_its_end(void **state)
{
    (void)state;
    make_ring(1);
    to_next[2]->wire_us *= 4;
    views[3]->edges[0] = from_previous[3];
    views[3]->n_edges = 1;
    expect("slow_link", "node3", 3);
}

static void a_link_that_is_barely_slow_shifts_no_blame(void **state)
{
    (void)state;
    make_ring(1);
    to_next[2]->wire_us *= 9;
    to_next[3]->wire_us *= 2;
    expect("slow_link", "node2", 2);
    to_next[3]->wire_us *= 3;
    assert_non_null(strstr(expect("slow_link", "node3", 3)->summary, "9.0 times"));
    to_next[2]->other_bytes = to_next[2]->job_bytes;
    expect("competing_job", "node2", -1);
}

static void lateness_must_be_steady(void **state)
{
    (void)state;
    make_ring(1);
    for (unsigned rank = 0; rank < RANKS; rank++)
        set_load(rank, 500, 10);
    memset(views[4]->loads[0]->waited, 0, 2 * sizeof(uint32_t));
    expect("ok", NULL, -1);
    set_load(4, 470, 0);
    expect("ok", NULL, -1);
    set_load(4, 10, 5);
    assert_in_range(expect("late", "node4", 4)->cost_us, 49000, 52000);
    views[4]->starved_us = 5000000;
    expect("short_of_cpu", "node4", 4);
    views[4]->starved_us = 0;
    views[4]->window_ms /= 12;
    expect("ok", NULL, -1);
    views[4]->window_ms = views[5]->window_ms;
    set_load(5, 10, 5);
    expect("ok", NULL, -1);
    for (unsigned rank = 0; rank < RANKS; rank++)
        set_load(rank, 300 + 60 * rank, 100);
    expect("ok", NULL, -1);
}

static void nobody_is_late_while_a_ranks_pace_is_unknown(void **state)
{
    (void)state;
    make_ring(1);
    for (unsigned rank = 0; rank < RANKS; rank++)
        set_load(rank, rank == 5 ? 600 : 960, 5);
    expect("late", "node5", 5);
    views[4]->loads[0]->n_waited = 0;
    expect("ok", NULL, -1);
}

static void any_views_end_in_a_plain_verdict(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 1; round < 20000; round++) {
        struct findings findings = {.stuck_ms = 5000};
        make_ring(1 << round % 3);
        if (round % 2)
            make_all_wait();
        for (unsigned rank = 0; rank < RANKS; rank++) {
            set_load(rank, 500, 10);
            membership(rank)->in_exchange = round % 5 == 0;
            ProtobufCBinaryData view = scratch_pack(&scratch, &views[rank]->base);
            for (int flips = rand_r(&seed) % 3; flips--;)
                view.data[(size_t)rand_r(&seed) % view.len] ^= (uint8_t)(1 << rand_r(&seed) % 8);
            findings_add(&findings, &scratch, view);
        }
        const Ferry__Verdict *verdict = verdict_reach(&findings, &scratch);
        assert_true(*verdict->verdict && *verdict->summary && !strpbrk(verdict->summary, "\n\033"));
    }
    scratch_clear(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_laggard_needs_no_connection_of_its_own),
        cmocka_unit_test(a_call_that_only_one_rank_makes_blames_no_other),
        cmocka_unit_test(a_mismatch_between_halves_blames_neither),
        cmocka_unit_test(a_cpu_that_runs_less_far_ahead_is_not_to_blame),
        cmocka_unit_test(behind_nvlink_only_the_node_is_known),
        cmocka_unit_test(with_a_node_unseen_a_turn_proves_nothing),
        cmocka_unit_test(a_job_that_is_suspended_whole_has_no_culprit),
        cmocka_unit_test(a_port_that_is_down_is_the_guilty_end),
        cmocka_unit_test(a_slow_link_must_cost_something),
        cmocka_unit_test(a_wait_for_a_core_is_not_the_links_fault),
        cmocka_unit_test(a_sound_link_speaks_for_its_end),
        cmocka_unit_test(a_link_that_is_barely_slow_shifts_no_blame),
        cmocka_unit_test(lateness_must_be_steady),
        cmocka_unit_test(nobody_is_late_while_a_ranks_pace_is_unknown),
        cmocka_unit_test(any_views_end_in_a_plain_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
