/* Whose turn it is, going by the connections alone.
 *
 * Ranks on one node may pass data over NVLink, where Ferry does not see them wait. So unless they
 * have connections with each other, they count as one unit. */
#include <stdlib.h>

#include "daemon/verdict/rules.h"

struct unit {
    const struct process *first;
    size_t members;
    bool is_awaited, waits, is_held_up, is_moving;
    /* All of its members have told of their calls, and none has made a send or a receive since. */
    bool in_collective;
    uint64_t sent_at, received_at;
    struct list in_all;
};

static const Ferry__Progress *progress_of(const struct process *process)
{
    const Ferry__Progress *progress = process->view->progress;
    return progress && progress->n_memberships ? progress : NULL;
}

static bool is_in_exchange(const struct process *process)
{
    const Ferry__Progress *progress = progress_of(process);
    for (size_t i = 0; progress && i < progress->n_memberships; i++)
        if (progress->memberships[i]->in_exchange)
            return true;
    return false;
}

/* Having sent to a peer since it last heard from it, it may be waiting for the reply. */
static bool awaits_reply(const struct process *process, const Ferry__Edge *awaited)
{
    uint64_t last[2] = {0};
    EACH_EDGE(edge, process)
    if (edge->peer_key == awaited->peer_key && edge->moved_at > last[edge->sends != 0])
        last[edge->sends != 0] = edge->moved_at;
    return last[1] > last[0];
}

static void add_member(const struct inquiry *inquiry, struct unit *unit,
                       const struct process *process)
{
    unit->members++;
    unit->is_awaited |= process->is_awaited;
    unit->is_moving |= process->view->quiet_ms < inquiry->stuck_ms / 2;
    unit->in_collective &= progress_of(process) && !is_in_exchange(process);
    EACH_EDGE(edge, process)
    {
        uint64_t *last = edge->sends ? &unit->sent_at : &unit->received_at;
        *last = edge->moved_at > *last ? edge->moved_at : *last;
        if (!edge->wait)
            continue;
        unit->waits = true;
        unit->is_held_up |= edge->sends || !peer_of(inquiry, edge) || awaits_reply(process, edge);
    }
}

static void find_units(struct inquiry *inquiry, struct list *units)
{
    struct map linked = {0}, by_key = {0};
    EACH_PROCESS(process, inquiry)
    {
        EACH_EDGE(edge, process)
        {
            const struct process *peer = peer_of(inquiry, edge);
            uint64_t node = process->view->node;
            if (peer && peer->view->node == node && !map_get(&linked, node))
                map_put(&linked, node, process);
        }
    }
    EACH_PROCESS(process, inquiry)
    {
        const Ferry__View *view = process->view;
        uint64_t key = map_get(&linked, view->node) ? view->names->key : view->node;
        struct unit *unit = map_get(&by_key, key);
        if (!unit) {
            map_put(&by_key, key, unit = scratch_alloc(inquiry->scratch, 1, sizeof *unit));
            *unit = (struct unit){.first = process, .in_collective = true};
            list_append(units, &unit->in_all);
        }
        add_member(inquiry, unit, process);
    }
    free(linked.entries);
    free(by_key.entries);
}

/* NCCL posts a collective's receives before its kernel runs. So a rank whose GPU is late waits like
 * the others, but has passed on nothing of what it last received. */
static bool has_the_turn(const struct unit *unit)
{
    return unit->in_collective && !unit->is_held_up && unit->received_at > unit->sent_at;
}

static bool blame_unit(struct inquiry *inquiry, const struct unit *unit)
{
    Ferry__Process *culprit = named(inquiry, name_of(unit->first), -1);
    if (unit->members > 1) {
        culprit->pid = 0;
        culprit->rank = culprit->world_rank = -1;
    }
    const char *who = scratch_text(inquiry->scratch, "%s%s", unit->members > 1 ? "a rank on " : "",
                                   in_words(inquiry, culprit));
    const char *waiters = waiters_in_words(inquiry, inquiry->stuck > unit->members && unit->waits
                                                        ? inquiry->stuck - unit->members
                                                        : inquiry->stuck);
    add_evidence(inquiry, "%s",
                 unit->waits
                     ? "it has posted receives, but has sent nothing since the last one that came"
                     : "it has no request open on any connection");
    if (!unit->in_collective)
        return conclude(inquiry, "idle", culprit, SEE_STACK,
                        "%s has not posted the send or receive for which %s", who, waiters);
    add_evidence(
        inquiry,
        "it has called the same collectives as the others; replays of CUDA graphs are not counted");
    return conclude(inquiry, "gpu", culprit,
                    "See what its GPU is doing, with `nvidia-smi` or `cuda-gdb`, and look in "
                    "`dmesg` for an Xid.",
                    "the GPU of %s has not reached the collective for which %s", who, waiters);
}

bool find_idle(struct inquiry *inquiry)
{
    struct list units = {0};
    /* Those that wait for nothing, and those whose turn it is. */
    const struct unit *found[2] = {0};
    size_t counts[2] = {0};
    find_units(inquiry, &units);
    LIST_EACH (struct unit, unit, &units, in_all) {
        if (!unit->is_awaited || unit->is_moving || (unit->waits && !has_the_turn(unit)))
            continue;
        found[unit->waits] = unit;
        counts[unit->waits]++;
    }
    /* With part of the job unseen, the first that waits for nothing is still to blame. */
    if (counts[0] == 1)
        return blame_unit(inquiry, found[0]);
    return !counts[0] && counts[1] == 1 && inquiry->is_whole && blame_unit(inquiry, found[1]);
}

static const struct process *awaited_by(const struct inquiry *inquiry,
                                        const struct process *process)
{
    EACH_EDGE(edge, process)
    if (edge->wait)
        return peer_of(inquiry, edge);
    return NULL;
}

/* In a collective, ranks wait round the ring whatever the cause, so only sends and receives count.
 */
bool find_circle(struct inquiry *inquiry)
{
    const struct process *start = NULL;
    EACH_PROCESS(process, inquiry)
    {
        if (process->is_awaited && !(is_stuck(inquiry, process) && is_in_exchange(process)))
            return false;
        start = start ?: process->is_awaited ? process : NULL;
    }
    bool *visited = scratch_alloc(inquiry->scratch, inquiry->count, sizeof *visited);
    for (; start && !visited[start - inquiry->processes]; start = awaited_by(inquiry, start))
        visited[start - inquiry->processes] = true;
    if (!start)
        return false;
    size_t length = 0;
    for (const struct process *at = start, *next; !length || at != start; at = next, length++) {
        next = awaited_by(inquiry, at);
        add_evidence(inquiry, "%s waits for %s", in_words(inquiry, named(inquiry, name_of(at), -1)),
                     in_words(inquiry, named(inquiry, name_of(next), -1)));
    }
    return conclude(
        inquiry, "circle", NULL,
        "Put the sends and receives in one group, or have some ranks send first.",
        "the sends and receives of %zu ranks have waited for each other in a circle for %s", length,
        time_in_words(inquiry, (double)inquiry->verdict->waited_ms));
}
