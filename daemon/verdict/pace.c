/* A rank that is steadily late. All the others wait for it, so it is the one that waits least. */
#include <math.h>
#include <stdlib.h>

#include "daemon/verdict/rules.h"

/* It waits less than the next by this many thousandths of the time, and by this many standard
 * errors, so that steps which are merely uneven never count. */
#define GAP_AT_LEAST 50
#define ERRORS_AT_LEAST 5

struct pace {
    const struct process *process;
    const Ferry__Load *load;
    /* Of the thousandths for which it waited; the second is the variance of the first. */
    double mean, error;
};

static struct pace pace_of(const struct process *process, const Ferry__Load *load)
{
    struct pace pace = {process, load, 0, 0};
    double count = (double)load->n_waited;
    for (size_t i = 0; i < load->n_waited; i++)
        pace.mean += load->waited[i] / count;
    for (size_t i = 0; i < load->n_waited; i++)
        pace.error += pow(load->waited[i] - pace.mean, 2) / (count - 1) / count;
    return pace;
}

static int by_communicator_and_mean(const void *left, const void *right)
{
    const struct pace *a = left, *b = right;
    if (a->load->communicator != b->load->communicator)
        return a->load->communicator < b->load->communicator ? -1 : 1;
    return (a->mean > b->mean) - (a->mean < b->mean);
}

/* The stages of a pipeline differ by design. */
static bool is_exchanging(const struct process *process, uint64_t communicator)
{
    const Ferry__Progress *progress = process->view->progress;
    for (size_t i = 0; progress && i < progress->n_memberships; i++)
        if (progress->memberships[i]->communicator == communicator)
            return progress->memberships[i]->in_exchange;
    return false;
}

struct lateness {
    /* The late ones, which share a node, come first. */
    const struct pace *paces;
    size_t late, count;
    double gap;
};

static void look_for_gap(const struct pace *paces, size_t count, struct lateness *widest)
{
    for (size_t late = 1; 2 * late <= count; late++) {
        const struct pace *last = &paces[late - 1], *next = &paces[late];
        double gap = next->mean - last->mean;
        if (last->process->view->node != paces->process->view->node)
            return;
        if (gap >= GAP_AT_LEAST && gap > widest->gap &&
            gap >= ERRORS_AT_LEAST * sqrt(last->error + next->error))
            *widest = (struct lateness){paces, late, count, gap};
    }
}

/* What the others wait beyond it comes in pieces of one length, whose squares give that length. */
static double cost_in_us(const Ferry__Load *late, const Ferry__Load *typical)
{
    double waited = (double)typical->waited_us - (double)late->waited_us;
    double squared = (double)typical->squared - (double)late->squared;
    return waited > 0 && squared > 0 ? fmin(squared / waited, waited) : 0;
}

static bool blame_late(struct inquiry *inquiry, const struct lateness *found)
{
    const struct pace *late = found->paces;
    const struct pace *typical = &found->paces[(found->late + found->count) / 2];
    Ferry__Process *culprit = named(inquiry, name_of(late->process), late->load->rank);
    double cost = fmin(cost_in_us(late->load, typical->load), 1e12);
    if (found->late > 1)
        add_evidence(inquiry, "%zu ranks on its node are late", found->late);
    add_evidence(inquiry,
                 "in the last %s it waited for %.0f%% of the time, and the typical rank for %.0f%%",
                 time_in_words(inquiry, (double)late->process->view->window_ms), late->mean / 10,
                 typical->mean / 10);
    set_communicator(inquiry, late->load->communicator);
    inquiry->verdict->cost_us = (uint64_t)cost;
    return conclude(
        inquiry, "late", culprit,
        "Compare its GPU's clocks and temperature, its CPU load and its data loader with another "
        "rank's.",
        "%s is steadily late, which costs about %s each step, or %.0f%% of the job's time",
        in_words(inquiry, culprit), time_in_words(inquiry, cost / 1e3),
        (typical->mean - late->mean) / 10);
}

bool find_late(struct inquiry *inquiry)
{
    size_t count = 0;
    struct lateness widest = {0};
    EACH_PROCESS(process, inquiry)
    count += process->view->n_loads;
    struct pace *paces = scratch_alloc(inquiry->scratch, count, sizeof *paces);
    count = 0;
    EACH_PROCESS(process, inquiry)
    {
        for (size_t i = 0; i < process->view->n_loads; i++) {
            const Ferry__Load *load = process->view->loads[i];
            if (load->n_waited > 1 && !is_exchanging(process, load->communicator))
                paces[count++] = pace_of(process, load);
        }
    }
    qsort(paces, count, sizeof *paces, by_communicator_and_mean);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && paces[end].load->communicator == paces[first].load->communicator)
            end++;
        look_for_gap(paces + first, end - first, &widest);
    }
    return widest.late && blame_late(inquiry, &widest);
}
