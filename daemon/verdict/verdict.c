#include "daemon/verdict/verdict.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/verdict/rules.h"

enum {
    ADDRESSES_MAX = 16,
    /* Edges, calls and the like in all, each of which unpacks to some 200 bytes. */
    ITEMS_MAX = 1 << 19,
};

struct packed_view {
    struct list in_findings;
    size_t size;
    uint8_t bytes[];
};

void findings_add(struct findings *findings, struct scratch *scratch, ProtobufCBinaryData view)
{
    struct packed_view *copy = scratch_alloc(scratch, 1, sizeof *copy + view.len);
    copy->size = view.len;
    if (view.len)
        memcpy(copy->bytes, view.data, view.len);
    list_append(&findings->views, &copy->in_findings);
    findings->count++;
}

static size_t count_items(const Ferry__View *view)
{
    size_t items = 1 + view->n_edges + view->n_loads;
    for (size_t i = 0; view->progress && i < view->progress->n_memberships; i++)
        items += 1 + view->progress->memberships[i]->n_recent;
    return items;
}

static void unpack(struct inquiry *inquiry, const struct findings *findings)
{
    struct map nodes = {0};
    size_t items = 0;
    inquiry->processes = scratch_alloc(inquiry->scratch, findings->count, sizeof(struct process));
    LIST_EACH (struct packed_view, packed, &findings->views, in_findings) {
        if (items > ITEMS_MAX) {
            inquiry->verdict->cut_short = true;
            break;
        }
        const Ferry__View *view =
            scratch_unpack(inquiry->scratch, &ferry__view__descriptor,
                           (ProtobufCBinaryData){packed->size, packed->bytes});
        items += view ? count_items(view) : 0;
        if (!view || !view->node || !view->names || !view->names->process || !view->names->key ||
            map_get(&inquiry->by_key, view->names->key))
            continue;
        struct process *process = &inquiry->processes[inquiry->count++];
        process->view = view;
        inquiry->edge_count += view->n_edges;
        map_put(&inquiry->by_key, view->names->key, process);
        if (!map_get(&nodes, view->node))
            map_put(&nodes, view->node, process);
    }
    inquiry->verdict->nodes = (uint32_t)nodes.count;
    inquiry->verdict->processes = (uint32_t)inquiry->count;
    free(nodes.entries);
}

static void list_address(struct inquiry *inquiry, char ***list, size_t *count, const char *address)
{
    if (!*list)
        *list = scratch_alloc(inquiry->scratch, ADDRESSES_MAX, sizeof(char *));
    for (size_t i = 0; i < *count; i++)
        if (strcmp((*list)[i], address) == 0)
            return;
    if (*address && *count < ADDRESSES_MAX)
        (*list)[(*count)++] = scratch_text(inquiry->scratch, "%.64s", address);
}

static void survey(struct inquiry *inquiry, struct process *process)
{
    Ferry__Verdict *verdict = inquiry->verdict;
    inquiry->is_whole &= !process->view->truncated;
    EACH_EDGE(edge, process)
    {
        if (edge->wait && edge->waited_ms > process->waited_ms)
            process->waited_ms = edge->waited_ms;
        inquiry->is_faltering |= edge->state != FERRY__EDGE__STATE__RUNNING;
        if (peer_of(inquiry, edge))
            continue;
        inquiry->is_whole = false;
        if (edge->peer_is_old)
            list_address(inquiry, &verdict->old, &verdict->n_old, edge->peer_address);
        else
            list_address(inquiry, &verdict->silent, &verdict->n_silent, edge->peer_address);
    }
    if (stalled_ms(process) > verdict->waited_ms)
        verdict->waited_ms = stalled_ms(process);
    if (!is_stuck(inquiry, process))
        return;
    inquiry->is_faltering = true;
    inquiry->stuck++;
    EACH_EDGE(edge, process)
    {
        struct process *peer = peer_of(inquiry, edge);
        if (peer && edge->wait)
            peer->is_awaited = true;
    }
}

static void list_waits(struct inquiry *inquiry)
{
    EACH_PROCESS(process, inquiry)
    {
        EACH_EDGE(edge, process)
        {
            const struct process *peer = peer_of(inquiry, edge);
            if (!edge->wait || !is_stuck(inquiry, process) || inquiry->verdict->n_evidence >= 4)
                continue;
            add_evidence(inquiry, "%s has waited %s to %s %.200s",
                         in_words(inquiry, named(inquiry, name_of(process), -1)),
                         time_in_words(inquiry, (double)edge->waited_ms),
                         edge->sends ? "send to" : "receive from",
                         peer ? in_words(inquiry, named(inquiry, name_of(peer), -1))
                              : edge->peer_address);
        }
    }
}

static bool do_not_know(struct inquiry *inquiry)
{
    const Ferry__Verdict *verdict = inquiry->verdict;
    list_waits(inquiry);
    return conclude(
        inquiry, "unknown", NULL,
        verdict->n_old || verdict->n_silent
            ? "Look at the nodes that did not answer, and upgrade any that are too old."
            : "Compare the ranks' stacks, as `py-spy dump` prints them, and see `ncclras`.",
        "%s, and Ferry cannot tell for whom", waiters_in_words(inquiry, inquiry->stuck));
}

static bool find_nothing(struct inquiry *inquiry)
{
    return conclude(inquiry, "ok", NULL, "", "nothing holds up the %zu process%s that answered",
                    inquiry->count, inquiry->count == 1 ? "" : "es");
}

/* Its speed over the window would only show the first seconds of whatever this is. */
static bool wait_and_see(struct inquiry *inquiry)
{
    if (!inquiry->is_faltering)
        return false;
    list_waits(inquiry);
    return conclude(inquiry, "ok", NULL, "Ask again in a few seconds.",
                    "a wait or a fault has begun, but has not yet lasted for %s",
                    time_in_words(inquiry, (double)inquiry->stuck_ms));
}

static void try_rules(struct inquiry *inquiry)
{
    static rule *const when_stuck[] = {find_exited,      find_dead_daemon, find_stopped,
                                       find_broken_link, find_mismatch,    find_laggard,
                                       find_idle,        find_circle,      do_not_know};
    static rule *const otherwise[] = {find_exited,      find_dead_daemon, find_stopped,
                                      find_broken_link, wait_and_see,     find_cap,
                                      find_slow_link,   find_late,        find_nothing};
    for (rule *const *each = inquiry->stuck ? when_stuck : otherwise; !(*each)(inquiry);)
        each++;
}

Ferry__Verdict *verdict_reach(const struct findings *findings, struct scratch *scratch)
{
    struct inquiry inquiry = {.scratch = scratch,
                              .verdict = SCRATCH_NEW(scratch, verdict),
                              .stuck_ms = findings->stuck_ms};
    inquiry.verdict->cut_short = findings->cut_short;
    unpack(&inquiry, findings);
    inquiry.is_whole = !inquiry.verdict->cut_short;
    EACH_PROCESS(process, &inquiry)
    survey(&inquiry, process);
    if (inquiry.verdict->waited_ms < inquiry.stuck_ms)
        inquiry.stuck = 0;
    if (inquiry.count)
        try_rules(&inquiry);
    else
        conclude(&inquiry, "unknown", NULL, "Ask again in a moment.",
                 "ferryd has too much to do for other questions");
    free(inquiry.by_key.entries);
    return inquiry.verdict;
}
