/* A link that is broken, capped, slow, or shared with another job. */
#include <stdlib.h>

#include "daemon/verdict/rules.h"
#include "daemon/verdict/starving.h"

/* A slow link takes this many times as long for a byte as the job's typical one, and that costs
 * this share of the window. */
#define SLOWER_AT_LEAST 1.8
#define COSTS_AT_LEAST 0.2
/* With a cause in plain sight, less will do. */
#define COMPETITOR_COSTS_AT_LEAST 0.05

enum {
    /* Links that carry far less are ruled by latency, and do not compare. */
    COMPARABLE_WITHIN = 8,
    /* Links that are far less slow than the worst have another cause, such as noise. */
    SAME_CAUSE_WITHIN = 4,
};

/* An edge, and the other end's edge for the same connections. */
struct link {
    struct link_end {
        const struct process *process;
        const Ferry__Edge *edge;
    } ends[2];
    /* Microseconds on the wire for each byte, and those of the typical link. */
    double cost, usual;
    /* What the difference comes to in the window. */
    double excess_us;
};

static struct link link_of(const struct inquiry *inquiry, const struct process *process,
                           const Ferry__Edge *edge)
{
    struct link link = {.ends = {{process, edge}, {peer_of(inquiry, edge), NULL}}};
    const struct process *peer = link.ends[1].process;
    if (!peer)
        return link;
    EACH_EDGE(back, peer)
    if (back->peer_key == process->view->names->key && back->sends != edge->sends &&
        (!link.ends[1].edge || back->communicator == edge->communicator))
        link.ends[1].edge = back;
    return link;
}

static uint64_t nic_key(const struct link_end *end)
{
    uint64_t key = end->process ? end->process->view->node : 0;
    for (const char *at = end->edge ? end->edge->nic : ""; *at; at++)
        key = key * 131 + (uint8_t)*at;
    return key ?: 1;
}

static size_t *votes_for(struct inquiry *inquiry, struct map *votes, const struct link_end *end)
{
    size_t *tally = map_get(votes, nic_key(end));
    if (!tally)
        map_put(votes, nic_key(end), tally = scratch_alloc(inquiry->scratch, 1, sizeof *tally));
    return tally;
}

/* A port that is down, or else the NIC that most of the links have at one end; among equals, the
 * one with fewer sound links to speak for it. Returns its first link, with that end first. */
static struct link common_end(struct inquiry *inquiry, const struct link *links, size_t count)
{
    struct map votes = {0};
    struct link best = links[0];
    for (size_t i = 0; i < 2 * count; i++) {
        const struct link_end *end = &links[i / 2].ends[i % 2];
        *votes_for(inquiry, &votes, end) += end->edge && end->edge->port_is_down ? 2 * count : 1;
    }
    for (size_t i = 0; i < 2 * count; i++) {
        const struct link *link = &links[i / 2];
        const struct link_end *end = &link->ends[i % 2];
        size_t own = *votes_for(inquiry, &votes, end),
               most = *votes_for(inquiry, &votes, best.ends);
        if (!end->edge || own < most ||
            (own == most && end->process->view->n_edges >= best.ends[0].process->view->n_edges))
            continue;
        best = *link;
        best.ends[0] = *end;
        best.ends[1] = link->ends[1 - i % 2];
    }
    free(votes.entries);
    return best;
}

static Ferry__Process *end_named(struct inquiry *inquiry, const struct link_end *end)
{
    if (!end->process)
        return NULL;
    Ferry__Process *who = named(inquiry, name_of(end->process), -1);
    who->nic = scratch_text(inquiry->scratch, "%.64s", end->edge ? end->edge->nic : "");
    return who;
}

/* Sets the other end, and returns the culprit. */
static Ferry__Process *blame_link(struct inquiry *inquiry, const struct link *link,
                                  const char **words)
{
    Ferry__Process *culprit = end_named(inquiry, &link->ends[0]);
    Ferry__Process *other = inquiry->verdict->other_end = end_named(inquiry, &link->ends[1]);
    set_communicator(inquiry, link->ends[0].edge->communicator);
    *words = scratch_text(inquiry->scratch, "the link between %s of %s and %.200s", culprit->nic,
                          in_words(inquiry, culprit),
                          other ? in_words(inquiry, other) : link->ends[0].edge->peer_address);
    return culprit;
}

/* With a peer that could have answered and has not, it is not known to be the link. */
static bool is_broken(const struct inquiry *inquiry, const Ferry__Edge *edge)
{
    return (edge->state || edge->wait == FERRY__EDGE__WAIT__WIRE) &&
           edge->waited_ms >= inquiry->stuck_ms &&
           (peer_of(inquiry, edge) || edge->port_is_down || (edge->peer_is_old && edge->state));
}

bool find_broken_link(struct inquiry *inquiry)
{
    struct link *links = scratch_alloc(inquiry->scratch, inquiry->edge_count, sizeof *links);
    size_t count = 0;
    EACH_PROCESS(process, inquiry)
    EACH_EDGE(edge, process)
    if (is_broken(inquiry, edge))
        links[count++] = link_of(inquiry, process, edge);
    if (!count)
        return false;
    const char *words;
    struct link link = common_end(inquiry, links, count);
    Ferry__Process *culprit = blame_link(inquiry, &link, &words);
    uint64_t longest = 0;
    for (const struct link_end *end = link.ends; end < link.ends + 2 && end->edge; end++) {
        const char *host = name_of(end->process)->host;
        longest = end->edge->waited_ms > longest ? end->edge->waited_ms : longest;
        if (end->edge->port_is_down)
            add_evidence(inquiry, "the port of %.64s on %.64s is down", end->edge->nic, host);
        else if (*end->edge->cause)
            add_evidence(inquiry, "%.64s says: %.300s", host, end->edge->cause);
    }
    add_evidence(inquiry, "both daemons run, and %zu ends of the job's links are affected", count);
    return conclude(
        inquiry, "link", culprit,
        "Run `ferryctl ping` between the two nodes, and check the cable and the switch port.",
        "%s has carried nothing for %s", words, time_in_words(inquiry, (double)longest));
}

static const Ferry__Edge *edge_of(const struct link *link)
{
    return link->ends[0].edge;
}

static int by_communicator_and_cost(const void *left, const void *right)
{
    const struct link *a = left, *b = right;
    if (edge_of(a)->communicator != edge_of(b)->communicator)
        return edge_of(a)->communicator < edge_of(b)->communicator ? -1 : 1;
    return (a->cost > b->cost) - (a->cost < b->cost);
}

static const struct link_end *contended_end(const struct link *link)
{
    for (const struct link_end *end = link->ends; end < link->ends + 2 && end->edge; end++)
        if (end->edge->other_bytes > end->edge->job_bytes / 2)
            return end;
    return NULL;
}

static double starved_us(const struct link_end *end)
{
    return end->process ? (double)end->process->view->starved_us : 0;
}

/* While a worker waits for a core, so do its messages. */
static const struct link_end *starved_end(const struct link *link)
{
    const struct link_end *end = &link->ends[starved_us(link->ends + 1) > starved_us(link->ends)];
    return end->process && starving_explains(end->process, link->excess_us) ? end : NULL;
}

static bool matters(const struct link *link)
{
    double window_us = 1e3 * (double)link->ends[0].process->view->window_ms;
    if (contended_end(link))
        return link->excess_us >= COMPETITOR_COSTS_AT_LEAST * window_us;
    /* If only the two ends together explain it, there is no telling yet. */
    return link->excess_us >= COSTS_AT_LEAST * window_us &&
           (starved_end(link) ||
            link->excess_us > starved_us(link->ends) + starved_us(link->ends + 1));
}

/* Of one communicator's links, in the order of their cost: adds the slow ones to `slow`. */
static void pick_slow(struct inquiry *inquiry, struct link *links, size_t count, struct link *slow,
                      size_t *slow_count)
{
    uint64_t most = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        most = edge_of(&links[i])->bytes > most ? edge_of(&links[i])->bytes : most;
    for (size_t i = 0; i < count; i++)
        if (edge_of(&links[i])->bytes >= most / COMPARABLE_WITHIN)
            links[kept++] = links[i];
    double usual = links[(kept - 1) / 2].cost;
    for (const struct link *link = links + kept; link-- > links;) {
        if (usual <= 0 || link->cost < SLOWER_AT_LEAST * usual)
            break;
        struct link found = link_of(inquiry, link->ends[0].process, edge_of(link));
        found.cost = link->cost;
        found.usual = usual;
        found.excess_us = (link->cost - usual) * (double)edge_of(link)->bytes;
        slow[(*slow_count)++] = found;
    }
}

/* Whose job it is, is for that node's operator to see. */
static bool blame_competitor(struct inquiry *inquiry, const struct link_end *end)
{
    Ferry__Process *culprit = end_named(inquiry, end);
    const char *own = in_words(inquiry, culprit);
    double others = (double)end->edge->other_bytes;
    culprit->pid = 0;
    culprit->rank = culprit->world_rank = -1;
    culprit->slurm_job = culprit->pod = (char *)"";
    return conclude(inquiry, "competing_job", culprit,
                    "Run `ferryctl top` on that node as root, and move that job or set [shares].",
                    "another job has %.0f%% of the traffic of %s, on the node of %s",
                    100 * others / (others + (double)end->edge->job_bytes), culprit->nic, own);
}

static bool shares_an_end(const struct link *a, const struct link *b)
{
    for (unsigned i = 0; i < 4; i++)
        if (nic_key(&a->ends[i / 2]) == nic_key(&b->ends[i % 2]))
            return true;
    return false;
}

bool find_cap(struct inquiry *inquiry)
{
    const struct process *lowest = NULL;
    EACH_PROCESS(process, inquiry)
    if (process->view->cap && (!lowest || process->view->cap < lowest->view->cap))
        lowest = process;
    if (!lowest)
        return false;
    Ferry__Process *culprit = named(inquiry, name_of(lowest), -1);
    return conclude(inquiry, "capped", culprit,
                    "Ask that node's operator about shares.class_caps and shares.user_caps.",
                    "%s is held to the cap of its user or class, %g Gb/s",
                    in_words(inquiry, culprit), (double)lowest->view->cap / 1e9);
}

bool find_slow_link(struct inquiry *inquiry)
{
    struct link *links = scratch_alloc(inquiry->scratch, 2 * inquiry->edge_count, sizeof *links);
    struct link *slow = links + inquiry->edge_count;
    size_t count = 0, slow_count = 0;
    EACH_PROCESS(process, inquiry)
    EACH_EDGE(edge, process)
    if (edge->sends && edge->bytes)
        links[count++] = (struct link){.ends = {{process, edge}},
                                       .cost = (double)edge->wire_us / (double)edge->bytes};
    qsort(links, count, sizeof *links, by_communicator_and_cost);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count &&
               edge_of(&links[end])->communicator == edge_of(&links[first])->communicator)
            end++;
        pick_slow(inquiry, links + first, end - first, slow, &slow_count);
    }
    /* Once one matters, the lesser ones that share an end with it show which end is at fault. */
    const struct link *worst = NULL;
    for (const struct link *each = slow; each < slow + slow_count; each++)
        if (matters(each) && (!worst || each->cost / each->usual > worst->cost / worst->usual))
            worst = each;
    if (!worst)
        return false;
    count = 0;
    links[count++] = *worst;
    for (const struct link *each = slow; each < slow + slow_count; each++)
        if (each != worst && edge_of(each)->communicator == edge_of(worst)->communicator &&
            shares_an_end(each, worst) && each->cost * SAME_CAUSE_WITHIN >= worst->cost)
            links[count++] = *each;
    struct link link = common_end(inquiry, links, slow_count = count);
    add_evidence(inquiry, "%zu links at its ends are slow", slow_count);
    const struct link_end *contended = contended_end(&link) ?: contended_end(worst);
    if (contended)
        return blame_competitor(inquiry, contended);
    if (starved_end(worst))
        return blame_starving(inquiry, starved_end(worst)->process);
    const char *words;
    Ferry__Process *culprit = blame_link(inquiry, &link, &words);
    return conclude(
        inquiry, "slow_link", culprit,
        "Check both ports' speed and error counters, the cable, and the switch for congestion.",
        "%s is %.1f times as slow as the job's others", words, link.cost / link.usual);
}
