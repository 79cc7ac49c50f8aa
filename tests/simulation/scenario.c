#include "tests/simulation/scenario.h"

#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/conn/connection.h"
#include "proto/version.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/group.h"
#include "tests/simulation/stream.h"

/* The faults of one disturbance together last less than a third of the deadline. */
#define DEADLINE (4 * SECOND)
#define STALL (40 * MILLISECOND)
#define LONGEST_FAULT (200 * MILLISECOND)
#define TIMEOUT (5 * DEADLINE)
/* For what goes on and on, and must never add up to an error. */
#define ORDEAL (2 * DEADLINE)

enum {
    MOST_FAULTS = 6,
    STORM = 6,
    MOST_STREAMS = 8,
    RANKS_PER_MACHINE = 2,
};

static struct rank *ranks[MACHINES_MAX][RANKS_PER_MACHINE];
/* Connections stay open after their last message, until they have been seen to be healthy. */
static bool stays_open;
/* The daemons speak the oldest protocol. */
static bool are_old;

static void pick_habits(void)
{
    habits.like_tcp = one_in(2);
    habits.settles_later = !habits.like_tcp && !one_in(4);
    habits.tells_lengths = !one_in(4);
    habits.has_boards = habits.settles_later && habits.tells_lengths;
    habits.holds_writes = one_in(3);
    habits.has_wait_fd = !one_in(6);
    habits.routed = one_in(2);
    habits.max_write = one_in(4) ? pick_scale(1000, 1 << 20) : habits.max_write;
    habits.again = one_in(2) ? (unsigned)pick_scale(2, 100) : 0;
    habits.straggle = one_in(2) ? (unsigned)pick_scale(8, 200) : 0;
    habits.depth = (unsigned)pick_scale(4, 256);
    habits.jitter = pick_scale(MICROSECOND, 200 * MICROSECOND);
}

static void add_machine(unsigned cards, uint32_t chunk)
{
    struct machine *machine = machine_add(cards, (unsigned)pick(1, 4));
    machine->settings.peers.deadline = DEADLINE;
    machine->settings.engine.stall = STALL;
    machine->settings.engine.chunk = chunk;
    machine->claimed_version = are_old ? PEER_VERSION_OLDEST : 0;
    machine->settings.memory.map_host = !one_in(8);
    machine->settings.engine.spin = one_in(8) ? pick_scale(MICROSECOND, 300 * MICROSECOND) : 0;
    machine->settings.gpu.staging = pick(1, 5) << 20;
    machine->longest_grant = one_in(3) ? (uint32_t)pick(1, 8) * STAGING_BUFFER_SIZE / 16 : 0;
    if (one_in(3))
        machine->gpu_way = FERRY__GPU_WAY__GPU_WAY_STAGED;
    else if (!habits.like_tcp && one_in(2))
        machine->gpu_way = FERRY__GPU_WAY__GPU_WAY_PEERMEM;
    for (unsigned i = 0; i < cards; i++)
        machine->cards[i].info.speed_mbps = (unsigned)pick_scale(10000, 400000);
    if (one_in(4)) {
        machine_set(machine, "shares.classes", "other:5");
        machine_set(machine, "shares.class_caps", one_in(2) ? "other:2Gbit" : "");
    }
    memset(ranks[machine->index], 0, sizeof ranks[0]);
}

static struct rank *pick_rank(unsigned machine)
{
    bool is_other = one_in(4);
    struct rank **rank = &ranks[machine][is_other];
    if (!*rank) {
        *rank = rank_add(machines[machine]);
        if (is_other)
            (*rank)->job_class = "other";
    }
    return *rank;
}

static void shape_side(struct side *side, unsigned cards)
{
    side->cards = cards;
    side->on_gpu = side->rank->machine->gpu_way && !one_in(3);
    side->think = one_in(2) ? pick_scale(MICROSECOND, 500 * MICROSECOND) : 0;
    side->linger = stays_open  ? TIMEOUT + ORDEAL
                   : one_in(3) ? pick_scale(MICROSECOND, 20 * MILLISECOND)
                               : 0;
}

static void add_stream(unsigned card_count, uint32_t chunk)
{
    unsigned from = (unsigned)pick(0, machine_count - 1);
    unsigned to = (from + (one_in(12) ? 0 : (unsigned)pick(1, machine_count - 1))) % machine_count;
    unsigned all = (1U << card_count) - 1, cards = one_in(2) ? all : (unsigned)pick(1, all);
    struct rank *sender = pick_rank(from);
    struct stream *stream = stream_add(sender, pick_rank(to));
    shape_side(&stream->sender, cards);
    shape_side(&stream->receiver, habits.routed && one_in(3) ? (unsigned)pick(1, all) : cards);
    stream->receiver.window = (unsigned)pick_scale(1, 2 * RECEIVE_SLOTS);
    if (stream->receiver.window > RECEIVE_SLOTS)
        stream->receiver.window = RECEIVE_SLOTS;
    stream->start_at = world.now + (one_in(4) ? pick_scale(MICROSECOND, 10 * MILLISECOND) : 0);
    script_random(stream, chunk < habits.max_write ? chunk : (uint32_t)habits.max_write);
}

static void build_cluster(void)
{
    uint32_t chunk = (uint32_t)pick_scale(1, 4096) * CUT_ALIGNMENT;
    unsigned cards = (unsigned)pick(1, CARDS_MAX);
    pick_habits();
    are_old = one_in(12);
    for (unsigned left = one_in(3) ? 3 : 2; left; left--)
        add_machine(cards, chunk);
    for (uint64_t left = pick_scale(1, MOST_STREAMS); left; left--)
        add_stream(cards, chunk);
}

static bool is_idle(const struct side *side)
{
    return side->state == SIDE_OVER ||
           (stays_open && side->close_at && side->state == SIDE_RUNNING);
}

static bool traffic_is_over(void)
{
    for (unsigned i = 0; i < stream_count; i++)
        if (!is_idle(&streams[i]->sender) || !is_idle(&streams[i]->receiver))
            return false;
    return true;
}

/* Counting steps rather than time puts faults where things happen. */
static void run_steps(uint64_t count, uint64_t limit)
{
    for (; count && !traffic_is_over(); count--)
        streams_step(limit);
}

static uint64_t pick_pause(void)
{
    return one_in(2) ? pick_scale(1, 400) : pick(1, 600 * stream_count);
}

static void disturb(bool faults, uint64_t limit)
{
    /* A storm has more faults, and shorter ones, so that they strike during recoveries. */
    uint64_t storm = one_in(8) ? STORM : 1;
    for (uint64_t left = faults ? pick(1, MOST_FAULTS) * storm : one_in(4); left; left--) {
        run_steps(pick_pause() / storm + 1, limit);
        if (streams_are_over())
            return;
        if (!faults || one_in(10 * storm))
            fault_inject_by_job();
        else
            fault_inject(LONGEST_FAULT / storm);
    }
}

/* Some then stay idle throughout, and others go on slowly. */
static void draw_streams_out(void)
{
    for (unsigned i = 0; i < stream_count; i++) {
        struct side *side = one_in(2) ? &streams[i]->sender : &streams[i]->receiver;
        if (one_in(2))
            side->next_post_at = world.now + ORDEAL;
        else
            side->think = 4 * ORDEAL / streams[i]->letter_count;
    }
}

static void hurry_streams(void)
{
    for (unsigned i = 0; i < stream_count; i++)
        streams[i]->sender.think = streams[i]->receiver.think = 0;
}

/* Each has receives posted when it closes, which may cost its neighbours their epochs. */
static void close_beside_others(void)
{
    unsigned lasting = stream_count, count = STREAMS_MAX - lasting;
    draw_streams_out();
    for (unsigned i = 0; i < count; i++) {
        const struct side *neighbour = &streams[pick(0, lasting - 1)]->receiver;
        struct stream *brief =
            stream_add(pick_rank((unsigned)pick(0, machine_count - 1)), neighbour->rank);
        brief->sender.cards = brief->receiver.cards = neighbour->cards;
        brief->sender.next_post_at = world.now + 2 * ORDEAL;
        brief->receiver.window = 2;
        script_uniform(brief, 2, 2 * INLINE_MAX);
        cluster_run_for(ORDEAL / count);
        side_abort(one_in(4) ? &brief->sender : &brief->receiver, ABORT_BY_CLOSING);
        world.tally.closes_beside++;
    }
    hurry_streams();
}

static void inject_in_quick_succession(void)
{
    draw_streams_out();
    for (uint64_t until = world.now + ORDEAL; world.now < until;) {
        fault_inject(LONGEST_FAULT / 8);
        cluster_run_for(pick(LONGEST_FAULT, 3 * LONGEST_FAULT));
        world.tally.quick_faults++;
    }
    hurry_streams();
}

static void for_each_rank(void (*act)(struct rank *rank))
{
    for (unsigned i = 0; i < machine_count; i++) {
        LIST_EACH (struct rank, rank, &machines[i]->ranks, in_machine) {
            act(rank);
            cluster_run_for(pick_scale(1, LONGEST_FAULT / 2));
        }
    }
}

/* A scheduler stops a whole job, and anything may happen meanwhile. One rank alone is safe for as
 * long as its daemon can vouch for it. */
static void suspend_ranks(void)
{
    struct rank *lone = one_in(3) ? streams[0]->receiver.rank : NULL;
    if (lone)
        rank_suspend(lone);
    else
        for_each_rank(rank_suspend);
    for (unsigned left = MOST_FAULTS; left; left--) {
        if (!lone && one_in(2))
            fault_inject(LONGEST_FAULT);
        cluster_run_for(ORDEAL / MOST_FAULTS);
    }
    for_each_rank(rank_resume);
    world.tally.suspensions++;
}

static void check_error(const struct side *side, const struct side *peer, uint64_t cut_at)
{
    if (!side->failed_at)
        return;
    require(strstr(side->error, peer->rank->machine->address_text) &&
                strstr(side->error, "NIC sim") && strstr(side->error, "the first cause") &&
                !strstr(side->error, "daemon did not answer"),
            "stream %u: an error does not name the peer, the NIC and the first cause: %s",
            side->stream->number, side->error);
    require(side->failed_at >= cut_at + DEADLINE - LONGEST_FAULT &&
                side->failed_at < cut_at + DEADLINE + SECOND,
            "stream %u: an error does not come at the deadline: %s", side->stream->number,
            side->error);
}

static void outlast_deadline(uint64_t limit)
{
    struct machine *machine = machines[pick(0, machine_count - 1)];
    enum outage outage = pick_outage();
    uint64_t cut_at = world.now;
    for (unsigned i = 0; i < machine->card_count; i++)
        machine_cut(machine, &machine->cards[i], outage, NEVER);
    for (unsigned i = 0; i < stream_count; i++)
        streams[i]->may_fail = streams[i]->sender.rank->machine == machine ||
                               streams[i]->receiver.rank->machine == machine;
    run_steps(UINT64_MAX, limit);
    for (unsigned i = 0; i < stream_count; i++) {
        const struct stream *stream = streams[i];
        /* A receiver that has everything has no request left to fail. */
        bool all_delivered = stream->receiver.finished == stream->receive_count;
        /* Nor has a sender whose copies were all released. */
        bool all_sent = stream->sender.finished == stream->letter_count;
        require(stream_is_complete(stream) || ((all_sent || stream->sender.failed_at) &&
                                               (all_delivered || stream->receiver.failed_at)),
                "stream %u: only one end has failed", i);
        check_error(&stream->sender, &stream->receiver, cut_at);
        check_error(&stream->receiver, &stream->sender, cut_at);
    }
    world.tally.past_deadline++;
}

static bool is_on_its_own_rails(const struct side *side)
{
    struct node *node = side->rank->machine->node;
    const struct connection *connection =
        node ? connection_find(node, side->sends, side->stream->handle.token,
                               side->stream->sender.end->nonce)
             : NULL;
    return connection && connection_is_working(connection) && !connection->plan->degraded;
}

static void await_fail_back(uint64_t limit)
{
    cluster_run_for(LONGEST_FAULT);
    for (unsigned i = 0; i < machine_count; i++)
        for (unsigned card = 0; card < machines[i]->card_count; card++)
            machine_drain(machines[i], &machines[i]->cards[card], false);
    for (unsigned i = 0; i < stream_count && !a_rail_is_lost(); i++)
        while (!streams[i]->may_fail && !(is_on_its_own_rails(&streams[i]->sender) &&
                                          is_on_its_own_rails(&streams[i]->receiver)))
            require(world_step(limit), "stream %u does not return to its own rails", i);
}

static void close_streams(uint64_t limit)
{
    stays_open = false;
    for (unsigned i = 0; i < stream_count; i++) {
        streams[i]->sender.close_at = streams[i]->receiver.close_at = world.now;
        rank_wake(streams[i]->sender.rank);
        rank_wake(streams[i]->receiver.rank);
    }
    run_steps(UINT64_MAX, limit);
}

void scenario_run(uint64_t seed, bool faults)
{
    cluster_begin(seed);
    bool is_doomed = faults && one_in(40);
    stays_open = faults && !is_doomed && one_in(4);
    build_cluster();
    uint64_t limit = world.now + TIMEOUT;
    if (is_doomed) {
        run_steps(pick(1, 600 * stream_count), limit);
        outlast_deadline(limit);
    } else if (faults && one_in(10)) {
        static void (*const ordeals[])(void) = {close_beside_others, inject_in_quick_succession,
                                                suspend_ranks};
        run_steps(pick_pause(), limit);
        ordeals[pick(0, COUNT_OF(ordeals) - 1)]();
        limit += ORDEAL;
    } else {
        disturb(faults, limit);
    }
    run_steps(UINT64_MAX, limit);
    if (stays_open) {
        await_fail_back(limit);
        close_streams(limit);
    }
    for (unsigned i = 0; i < stream_count; i++)
        require(streams[i]->may_fail || stream_is_complete(streams[i]), "stream %u ends early", i);
    cluster_end();
    world.tally.seeds++;
}

static void run_group(uint64_t steps, uint64_t limit)
{
    for (; steps && !group_is_over(); steps--)
        require(world_step(limit), "one-sided traffic hangs");
}

void scenario_run_one_sided(uint64_t seed, bool faults)
{
    cluster_begin(seed);
    uint32_t chunk = (uint32_t)pick_scale(1, 256) * CUT_ALIGNMENT;
    unsigned cards = (unsigned)pick(1, CARDS_MAX);
    pick_habits();
    are_old = false;
    for (unsigned left = one_in(3) ? 3 : 2; left; left--)
        add_machine(cards, chunk);
    group_begin((unsigned)pick(1, (1U << cards) - 1));
    uint64_t limit = world.now + TIMEOUT;
    for (uint64_t left = faults ? pick(1, 2 * (uint64_t)MOST_FAULTS) : 0; left; left--) {
        run_group(pick_scale(100, 5000), limit);
        fault_inject_passing(LONGEST_FAULT / 2);
    }
    run_group(UINT64_MAX, limit);
    /* For whatever might yet be repeated. */
    cluster_run_for(2 * LONGEST_FAULT);
    group_end();
    cluster_end();
    world.tally.seeds++;
}
