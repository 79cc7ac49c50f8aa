#include "tests/simulation/faults.h"

#include "daemon/base/alloc.h"
#include "tests/simulation/stream.h"

#define SHORTEST_FAULT (50 * MICROSECOND)

static struct card *pick_card(struct machine *machine)
{
    return &machine->cards[pick(0, machine->card_count - 1)];
}

bool a_rail_is_lost(void)
{
    for (unsigned i = 0; i < machine_count; i++)
        for (unsigned card = 0; card < machines[i]->card_count; card++)
            if (machines[i]->cards[card].outage_until == NEVER)
                return true;
    return false;
}

enum outage pick_outage(void)
{
    return (enum outage)pick(0, OUTAGE_KINDS - 1);
}

/* A connection that has never worked is not owed a spare rail, nor a wait for resources. */
static bool all_have_connected(void)
{
    for (unsigned i = 0; i < stream_count; i++)
        if (streams[i]->sender.state < SIDE_RUNNING || streams[i]->receiver.state < SIDE_RUNNING)
            return false;
    return true;
}

/* Each fault returns false if it cannot happen now. */
typedef bool fault(struct machine *machine, uint64_t duration);

static bool crash(struct machine *machine, uint64_t duration)
{
    machine->downtime = duration;
    if (one_in(3))
        process_kill(machine_process(machine));
    else
        machine_process(machine)->calls_to_live = (unsigned)pick_scale(1, 64);
    return true;
}

static bool restart(struct machine *machine, uint64_t duration)
{
    machine->downtime = duration;
    machine->settings.engine.workers = (unsigned)pick(1, 4);
    machine_stop_daemon(machine);
    world.tally.restarts++;
    return true;
}

/* Jobs go on through shadows. */
static bool restart_without_mapping(struct machine *machine, uint64_t duration)
{
    machine->settings.memory.map_host = false;
    return one_in(2) ? crash(machine, duration) : restart(machine, duration);
}

static bool restart_with_lower_limit(struct machine *machine, uint64_t duration)
{
    if (!one_in(4))
        return false;
    machine->settings.limits.registrations = (unsigned)pick(1, 3);
    for (unsigned i = 0; i < stream_count; i++)
        streams[i]->may_fail |= streams[i]->sender.rank->machine == machine ||
                                streams[i]->receiver.rank->machine == machine;
    return restart(machine, duration);
}

static bool freeze(struct machine *machine, uint64_t duration)
{
    trace("node%u freezes for %.6f s", machine->index, (double)duration / SECOND);
    machine_process(machine)->frozen_until = world.now + duration;
    world.tally.freezes++;
    return true;
}

static bool cut_cables(struct machine *machine, uint64_t duration)
{
    enum outage outage = pick_outage();
    const struct card *only = one_in(3) ? NULL : pick_card(machine);
    for (struct card *card = machine->cards; card < machine->cards + machine->card_count; card++)
        if ((!only || card == only) && card->outage_until != NEVER)
            machine_cut(machine, card, outage, duration);
    world.tally.outages++;
    return true;
}

static bool lose_rail(struct machine *machine, uint64_t duration)
{
    (void)duration;
    if (a_rail_is_lost() || machine->card_count < 2 || !all_have_connected())
        return false;
    enum outage outage = pick_outage();
    machine_cut(machine, pick_card(machine), outage, NEVER);
    world.tally.lost_rails++;
    return true;
}

static bool break_link(struct machine *machine, uint64_t duration)
{
    (void)duration;
    bool broke = card_break_a_link(pick_card(machine));
    world.tally.broken_links += broke;
    return broke;
}

static bool move_address(struct machine *machine, uint64_t duration)
{
    (void)duration;
    machine_move_address(machine, pick_card(machine));
    world.tally.moved_addresses++;
    return true;
}

static bool ping(struct machine *machine, uint64_t duration)
{
    (void)duration;
    struct channel *channel =
        machine_ping(machine, machines[pick(0, machine_count - 1)]->address_text);
    if (channel && one_in(2))
        channel_close(channel);
    world.tally.pings += channel != NULL;
    return channel;
}

static bool toggle_drain(struct machine *machine, uint64_t duration)
{
    (void)duration;
    if (machine->card_count < 2 || !all_have_connected())
        return false;
    const struct card *card = pick_card(machine);
    bool on = !one_in(3);
    trace("node%u %s is %s", machine->index, card->info.name, on ? "drained" : "undrained");
    bool was_asked = machine_drain(machine, card, on);
    world.tally.drains += was_asked;
    return was_asked;
}

static bool upset_channel(struct machine *machine, uint64_t duration)
{
    bool resets = one_in(2);
    if (resets && !machine_reset_a_channel(machine))
        return false;
    trace("node%u: %s", machine->index, resets ? "a channel is reset" : "its channels stall");
    if (!resets)
        machine->cut_off_until = world.now + duration;
    world.tally.channel_faults++;
    return true;
}

static bool run_short(struct machine *machine, uint64_t duration)
{
    if (!all_have_connected())
        return false;
    struct card *card = pick_card(machine);
    trace("node%u %s has no queue pairs", machine->index, card->info.name);
    card->short_until = world.now + duration;
    card_break_a_link(card);
    world.tally.shortages++;
    return true;
}

static struct side *pick_side(void)
{
    struct stream *stream = streams[pick(0, stream_count - 1)];
    return one_in(2) ? &stream->sender : &stream->receiver;
}

static bool abort_side(struct machine *machine, uint64_t duration)
{
    (void)machine, (void)duration;
    struct side *side = pick_side();
    if (side->abort || side->state >= SIDE_CLOSING)
        return false;
    side_abort(side, one_in(3) ? ABORT_BY_RELEASING : ABORT_BY_CLOSING);
    world.tally.aborts++;
    return true;
}

static bool kill_job(struct machine *machine, uint64_t duration)
{
    (void)machine, (void)duration;
    struct rank *rank = pick_side()->rank;
    if (rank->exited)
        return false;
    rank_exit(rank);
    world.tally.job_deaths++;
    return true;
}

static void inject_one_of(fault *const *faults, size_t count, uint64_t longest)
{
    for (int tries = 0; tries < 4; tries++) {
        fault *chosen = faults[pick(0, count - 1)];
        struct machine *machine = machines[pick(0, machine_count - 1)];
        if (machine->node && chosen(machine, pick_scale(SHORTEST_FAULT, longest)))
            return;
    }
}

void fault_inject(uint64_t longest)
{
    static fault *const faults[] = {crash,
                                    crash,
                                    crash,
                                    crash,
                                    restart,
                                    restart,
                                    freeze,
                                    cut_cables,
                                    cut_cables,
                                    cut_cables,
                                    lose_rail,
                                    break_link,
                                    break_link,
                                    move_address,
                                    upset_channel,
                                    upset_channel,
                                    run_short,
                                    ping,
                                    toggle_drain,
                                    restart_without_mapping,
                                    restart_with_lower_limit};
    inject_one_of(faults, COUNT_OF(faults), longest);
}

void fault_inject_passing(uint64_t longest)
{
    static fault *const faults[] = {
        crash,      crash,      crash,        restart,       freeze,
        cut_cables, break_link, move_address, upset_channel, restart_without_mapping};
    inject_one_of(faults, COUNT_OF(faults), longest);
}

void fault_inject_by_job(void)
{
    static fault *const faults[] = {abort_side, abort_side, kill_job};
    inject_one_of(faults, COUNT_OF(faults), SHORTEST_FAULT);
}
