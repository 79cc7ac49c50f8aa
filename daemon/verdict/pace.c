/* A rank that is steadily late. All the others wait for it, so it is the one that waits least. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/verdict/rules.h"
#include "daemon/verdict/starving.h"

/* It waits less than the next by this many thousandths of the time. So that steps which are merely
 * uneven never count, that must also stand out from how its waits vary in time, by this many
 * standard errors, or from how the other ranks vary, by this many times their lower quartile's
 * distance from their median. */
#define GAP_AT_LEAST 50
#define ERRORS_AT_LEAST 5
#define QUARTILES_AT_LEAST 8

enum {
    /* Enough to have a quartile. */
    OTHERS_AT_LEAST = 7,
    /* At each end, so that a pause or two counts for nothing. */
    SAMPLES_TRIMMED = 2,
    SAMPLES_MAX = 32,
    STEPS_AT_LEAST = 10,
};

struct pace {
    const struct process *process;
    const Ferry__Load *load;
    /* Of the thousandths for which it waited; the second is the variance of the first. */
    double mean, error;
};

static int by_value(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static bool is_usable(const Ferry__Load *load)
{
    return load->n_waited > (size_t)2 * SAMPLES_TRIMMED && load->n_waited <= SAMPLES_MAX;
}

static struct pace pace_of(const struct process *process, const Ferry__Load *load)
{
    struct pace pace = {process, load, 0, 0};
    uint32_t sorted[SAMPLES_MAX];
    size_t count = load->n_waited;
    if (!is_usable(load))
        return pace;
    memcpy(sorted, load->waited, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, by_value);
    for (size_t i = SAMPLES_TRIMMED; i < count - SAMPLES_TRIMMED; i++)
        pace.mean += sorted[i] / ((double)count - 2 * SAMPLES_TRIMMED);
    for (size_t i = 0; i < count; i++)
        pace.error += pow(sorted[i] - pace.mean, 2) / (double)(count * (count - 1));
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

/* In all of its communicators. */
static double waits_in_all(const struct process *process)
{
    double sum = 0;
    for (size_t i = 0; i < process->view->n_loads; i++)
        sum += pace_of(process, process->view->loads[i]).mean;
    return sum;
}

/* A rank that comes late because it waited in another communicator is not to blame. */
static bool is_its_own_doing(const struct pace *late, const struct pace *others, size_t count,
                             double gap)
{
    size_t waiting_more = 0;
    double own = waits_in_all(late->process);
    for (size_t i = 0; i < count; i++)
        waiting_more += waits_in_all(others[i].process) >= own + gap / 2;
    return waiting_more * 10 >= count * 9;
}

/* What the others wait beyond it comes in pieces of one length, whose squares give that length. */
static double cost_in_us(const Ferry__Load *late, const Ferry__Load *typical)
{
    double waited = (double)typical->waited_us - (double)late->waited_us;
    double squared = (double)typical->squared - (double)late->squared;
    return waited > 0 && squared > 0 ? fmin(squared / waited, waited) : 0;
}

static double lost_us(const struct pace *late, const struct pace *typical)
{
    return (typical->mean - late->mean) * (double)late->process->view->window_ms;
}

static bool is_starved(const struct pace *late, const struct pace *typical)
{
    return starving_explains(late->process,
                             lost_us(late, typical) + (double)typical->process->view->starved_us);
}

/* A few long pauses of one rank, as for its garbage collector, can add up to as much. */
static bool is_steady(const struct pace *late, const struct pace *typical)
{
    return lost_us(late, typical) >= STEPS_AT_LEAST * cost_in_us(late->load, typical->load) ||
           is_starved(late, typical);
}

static bool stands_out(const struct pace *late, const struct pace *others, size_t count)
{
    double median = others[count / 2].mean, quartile = others[count / 4].mean;
    return others->mean - late->mean >= ERRORS_AT_LEAST * sqrt(late->error + others->error) ||
           (count >= OTHERS_AT_LEAST &&
            median - late->mean >= QUARTILES_AT_LEAST * (median - quartile));
}

static void look_for_gap(const struct pace *paces, size_t count, struct lateness *widest)
{
    for (size_t late = 1; 2 * late <= count; late++) {
        const struct pace *last = &paces[late - 1], *next = &paces[late];
        double gap = next->mean - last->mean;
        if (last->process->view->node != paces->process->view->node)
            return;
        if (gap >= GAP_AT_LEAST && gap > widest->gap && stands_out(last, next, count - late) &&
            is_steady(last, &paces[(late + count) / 2]) &&
            is_its_own_doing(paces, next, count - late, gap))
            *widest = (struct lateness){paces, late, count, gap};
    }
}

static bool blame_late(struct inquiry *inquiry, const struct lateness *found)
{
    const struct pace *late = found->paces;
    const struct pace *typical = &found->paces[(found->late + found->count) / 2];
    if (is_starved(late, typical))
        return blame_starving(inquiry, late->process);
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
            if (!is_exchanging(process, load->communicator))
                paces[count++] = pace_of(process, load);
        }
    }
    qsort(paces, count, sizeof *paces, by_communicator_and_mean);
    for (size_t first = 0, end = 0; first < count; first = end) {
        /* A rank whose pace is unknown may be the late one, and its neighbour get the blame. */
        bool is_known = true;
        while (end < count && paces[end].load->communicator == paces[first].load->communicator)
            is_known &= is_usable(paces[end++].load);
        if (is_known)
            look_for_gap(paces + first, end - first, &widest);
    }
    return widest.late && blame_late(inquiry, &widest);
}
