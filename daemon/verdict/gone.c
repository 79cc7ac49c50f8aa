/* A process or a daemon that has gone, or does not run. */
#include <string.h>

#include "daemon/verdict/rules.h"

/* Where others are stuck, a process that has missed two heartbeats is the reason. */
#define STOPPED_AT_LEAST_MS 1000

bool find_exited(struct inquiry *inquiry)
{
    const struct process *witness = NULL;
    size_t witnesses = 0;
    EACH_PROCESS(process, inquiry)
    {
        if (!process->view->first_to_exit)
            continue;
        witnesses++;
        if (!witness || process->view->killed > witness->view->killed)
            witness = process;
    }
    if (!witness)
        return false;
    Ferry__Process *culprit = named(inquiry, witness->view->first_to_exit, -1);
    add_evidence(inquiry,
                 "%zu of the processes that still run have lost a connection to it, such as %s",
                 witnesses, in_words(inquiry, named(inquiry, name_of(witness), -1)));
    return conclude(
        inquiry, "exited", culprit,
        "Read that process's log, and look in its node's `dmesg` for the OOM killer or an Xid.",
        "%s %s", in_words(inquiry, culprit),
        witness->view->killed
            ? "was killed or has crashed"
            : "has exited or closed its connections while others still used them");
}

static bool is_lost(const struct inquiry *inquiry, const Ferry__Edge *edge)
{
    return edge->state == FERRY__EDGE__STATE__UNREACHABLE && !peer_of(inquiry, edge) &&
           (edge->waited_ms >= inquiry->stuck_ms || inquiry->stuck);
}

static Ferry__Process *far_end(struct inquiry *inquiry, const Ferry__Edge *edge)
{
    Ferry__Process nameless = FERRY__PROCESS__INIT;
    nameless.rank = nameless.world_rank = -1;
    Ferry__Process *end = named(inquiry, edge->peer ?: &nameless, -1);
    end->address = scratch_text(inquiry->scratch, "%.64s", edge->peer_address);
    return end;
}

static bool blame_own_node(struct inquiry *inquiry, const struct process *process)
{
    Ferry__Process *culprit = named(inquiry, name_of(process), -1);
    return conclude(inquiry, "daemon", culprit,
                    "Check this node's network, and ask again on another node.",
                    "the node of %s is cut off: it reaches none of the job's other nodes",
                    in_words(inquiry, culprit));
}

bool find_dead_daemon(struct inquiry *inquiry)
{
    const struct process *witness = NULL;
    const Ferry__Edge *lost = NULL;
    bool several = false;
    EACH_PROCESS(process, inquiry)
    {
        EACH_EDGE(edge, process)
        {
            if (!is_lost(inquiry, edge))
                continue;
            several |= lost && strcmp(lost->peer_address, edge->peer_address) != 0;
            if (!lost || (edge->peer && !lost->peer)) {
                lost = edge;
                witness = process;
            }
        }
    }
    if (!lost)
        return false;
    Ferry__Process *culprit = far_end(inquiry, lost);
    add_evidence(inquiry, "%s has not reached %s for %s: %.300s",
                 in_words(inquiry, named(inquiry, name_of(witness), -1)),
                 *culprit->address ? culprit->address : "it",
                 time_in_words(inquiry, (double)lost->waited_ms), lost->cause);
    if (several && inquiry->verdict->nodes == 1)
        return blame_own_node(inquiry, witness);
    if (several)
        return conclude(
            inquiry, "daemon", NULL,
            "Look for what the nodes that did not answer share, such as a switch or a rack.",
            "several of the job's nodes cannot be reached, such as that of %s",
            in_words(inquiry, culprit));
    return conclude(inquiry, "daemon", *culprit->address ? culprit : NULL,
                    "Run `systemctl status ferryd` on that node. The job goes on if the daemon is "
                    "back within peers.deadline.",
                    "the daemon or the node of %s is dead, or cannot be reached",
                    *culprit->address ? in_words(inquiry, culprit) : "a peer");
}

bool find_stopped(struct inquiry *inquiry)
{
    uint64_t least = inquiry->stuck && inquiry->stuck_ms > STOPPED_AT_LEAST_MS ? STOPPED_AT_LEAST_MS
                                                                               : inquiry->stuck_ms;
    const struct process *first = NULL;
    size_t stopped = 0, waiting = 0;
    EACH_PROCESS(process, inquiry)
    {
        bool is_stopped = process->view->stopped_ms >= least;
        stopped += is_stopped;
        waiting += !is_stopped && is_stuck(inquiry, process);
        if (is_stopped && (!first || process->view->stopped_ms > first->view->stopped_ms))
            first = process;
    }
    if (!first)
        return false;
    const char *time = time_in_words(inquiry, (double)first->view->stopped_ms);
    if (stopped == inquiry->count && stopped > 1)
        return conclude(inquiry, "stopped", NULL,
                        "Resume the job, if its scheduler has not suspended it on purpose.",
                        "all %zu processes are stopped, the first of them for %s", stopped, time);
    Ferry__Process *culprit = named(inquiry, name_of(first), -1);
    add_evidence(inquiry, "it has read none of its daemon's heartbeats for %s", time);
    if (stopped > 1)
        add_evidence(inquiry, "%zu processes are stopped in all", stopped);
    return conclude(
        inquiry, "stopped", culprit,
        "Resume it with `kill -CONT`, or see whether a debugger or a frozen cgroup holds it.",
        "%s is stopped%s%s", in_words(inquiry, culprit), waiting ? ", and " : "",
        waiting ? waiters_in_words(inquiry, waiting) : "");
}
