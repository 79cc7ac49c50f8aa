/* What the ranks of each communicator have called. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/verdict/rules.h"

struct member {
    struct process *process;
    const Ferry__Membership *in;
};

/* The members of one communicator, those with the fewest calls first. */
struct group {
    struct member *members;
    size_t count, behind;
};

static int by_communicator_and_calls(const void *left, const void *right)
{
    const Ferry__Membership *a = ((const struct member *)left)->in;
    const Ferry__Membership *b = ((const struct member *)right)->in;
    if (a->communicator != b->communicator)
        return a->communicator < b->communicator ? -1 : 1;
    if (a->calls != b->calls)
        return a->calls < b->calls ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* The array ends with an empty group. */
static struct group *groups_of(struct inquiry *inquiry)
{
    size_t count = 0;
    EACH_PROCESS(process, inquiry)
    count += process->view->progress ? process->view->progress->n_memberships : 0;
    struct member *members = scratch_alloc(inquiry->scratch, count, sizeof *members), *at = members;
    struct group *groups = scratch_alloc(inquiry->scratch, count + 1, sizeof *groups);
    EACH_PROCESS(process, inquiry)
    for (size_t i = 0; process->view->progress && i < process->view->progress->n_memberships; i++)
        *at++ = (struct member){process, process->view->progress->memberships[i]};
    qsort(members, count, sizeof *members, by_communicator_and_calls);
    struct group *group = groups;
    for (at = members; at < members + count; at++) {
        group += group->count && at->in->communicator != group->members->in->communicator;
        group->members = group->members ?: at;
        group->count++;
        group->behind += at->in->calls == group->members->in->calls;
    }
    return groups;
}

/* Counted from 1. NULL if it is not among the last few. */
static const Ferry__Call *call_of(const struct member *member, uint64_t number)
{
    uint64_t back = member->in->calls - number;
    return number && number <= member->in->calls && back < member->in->n_recent
               ? member->in->recent[member->in->n_recent - 1 - back]
               : NULL;
}

static const char *call_in_words(struct inquiry *inquiry, const Ferry__Call *call)
{
    return scratch_text(inquiry->scratch, "%.24s %" PRIu64, call->name, call->number);
}

static Ferry__Process *member_named(struct inquiry *inquiry, const struct member *member)
{
    return named(inquiry, name_of(member->process), (int)member->in->rank);
}

static bool has_waiters(const struct inquiry *inquiry, const struct member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_stuck(inquiry, members[i].process))
            return true;
    return false;
}

static void explain_mismatch(struct inquiry *inquiry, const struct member *odd,
                             const struct member *usual, uint64_t number, bool blames)
{
    const Ferry__Call *its, *theirs = NULL;
    while ((its = call_of(odd, number - 1)) && (theirs = call_of(usual, number - 1)) &&
           its->digest != theirs->digest)
        number--;
    bool is_first = number == 1 || (its && theirs);
    its = call_of(odd, number);
    theirs = call_of(usual, number);
    Ferry__Process *culprit = member_named(inquiry, odd);
    set_communicator(inquiry, odd->in->communicator);
    conclude(inquiry, "mismatch", blames ? culprit : NULL,
             "Every rank must call the same collectives in the same order, with the same sizes and "
             "roots. Look for a branch that only some take.",
             "%s called %s of %" PRIu64 " bytes where %s called %s of %" PRIu64 " bytes%s",
             in_words(inquiry, culprit), call_in_words(inquiry, its), its->bytes,
             blames ? "the others" : in_words(inquiry, member_named(inquiry, usual)),
             call_in_words(inquiry, theirs), theirs->bytes,
             is_first ? "" : ", and their calls may have differed before that");
}

static bool find_mismatch_in(struct inquiry *inquiry, const struct group *group)
{
    const struct member *end = group->members + group->count, *usual = NULL, *odd = NULL;
    uint64_t number = group->members->in->calls;
    size_t lead = 0, agree = 0, differ = 0;
    /* Boyer and Moore's vote finds a majority, if there is one. */
    for (const struct member *member = group->members; member < end; member++) {
        if (!call_of(member, number))
            continue;
        usual = lead ? usual : member;
        lead += call_of(member, number)->digest == call_of(usual, number)->digest ? 1 : SIZE_MAX;
    }
    for (const struct member *member = group->members; usual && member < end; member++) {
        if (!call_of(member, number))
            continue;
        bool agrees = call_of(member, number)->digest == call_of(usual, number)->digest;
        agree += agrees;
        differ += !agrees;
        odd = odd || agrees ? odd : member;
    }
    if (!odd || !has_waiters(inquiry, group->members, group->count))
        return false;
    explain_mismatch(inquiry, odd, usual, number, agree > differ);
    add_evidence(inquiry, "%zu of the communicator's %" PRIu32 " ranks agree, and %zu do not",
                 agree, odd->in->ranks, differ);
    add_evidence(inquiry, "%s", waiters_in_words(inquiry, inquiry->stuck));
    return true;
}

bool find_mismatch(struct inquiry *inquiry)
{
    for (const struct group *group = groups_of(inquiry); group->count; group++)
        if (find_mismatch_in(inquiry, group))
            return true;
    return false;
}

static bool has_laggards(const struct inquiry *inquiry, const struct group *group)
{
    return has_waiters(inquiry, group->members + group->behind, group->count - group->behind);
}

static const char *next_call(struct inquiry *inquiry, const struct group *group)
{
    uint64_t number = group->members->in->calls + 1;
    const Ferry__Call *call = call_of(&group->members[group->behind], number);
    return call ? call_in_words(inquiry, call)
                : scratch_text(inquiry->scratch, "collective %" PRIu64, number);
}

static bool blame_laggard(struct inquiry *inquiry, const struct group *group,
                          const struct member *laggard)
{
    const Ferry__Call *last = call_of(laggard, laggard->in->calls);
    const char *waiters = waiters_in_words(inquiry, group->count - group->behind);
    Ferry__Process *culprit = member_named(inquiry, laggard);
    set_communicator(inquiry, laggard->in->communicator);
    if (last)
        add_evidence(inquiry, "the last call of %s there was %s", in_words(inquiry, culprit),
                     call_in_words(inquiry, last));
    add_evidence(inquiry, "%zu of the communicator's %" PRIu32 " ranks %s behind", group->behind,
                 laggard->in->ranks, group->behind == 1 ? "is" : "are");
    /* It may be the few that have called what they should not. */
    if (2 * group->behind > group->count)
        return conclude(inquiry, "not_called", NULL,
                        "Look for a collective that only some ranks call.",
                        "%zu ranks have not called %s, for which %s, such as %s", group->behind,
                        next_call(inquiry, group), waiters,
                        in_words(inquiry, member_named(inquiry, &group->members[group->behind])));
    return conclude(inquiry, "not_called", culprit,
                    SEE_STACK " A checkpoint or a slow data loader is a common reason.",
                    "%s has not called %s, for which %s", in_words(inquiry, culprit),
                    next_call(inquiry, group), waiters);
}

static bool blame_circle(struct inquiry *inquiry, const struct group *groups)
{
    const struct group *smallest = NULL;
    bool is_tied = false;
    for (const struct group *group = groups; group->count; group++) {
        if (!has_laggards(inquiry, group))
            continue;
        add_evidence(inquiry, "in communicator %016" PRIx64 ", %zu wait in %s for %zu, such as %s",
                     group->members->in->communicator, group->count - group->behind,
                     next_call(inquiry, group), group->behind,
                     in_words(inquiry, member_named(inquiry, group->members)));
        if (!smallest || group->behind <= smallest->behind) {
            is_tied = smallest && group->behind == smallest->behind;
            smallest = group;
        }
    }
    if (!smallest)
        return false;
    Ferry__Process *first = member_named(inquiry, smallest->members);
    set_communicator(inquiry, smallest->members->in->communicator);
    return conclude(inquiry, "circle", is_tied ? NULL : first,
                    "Every rank must use its communicators in the same order.",
                    "ranks wait in a circle: %s has not called %s, since it waits in another "
                    "communicator for ranks that have",
                    in_words(inquiry, first), next_call(inquiry, smallest));
}

bool find_laggard(struct inquiry *inquiry)
{
    const struct group *groups = groups_of(inquiry), *best = NULL;
    const struct member *culprit = NULL;
    bool all_are_ahead_elsewhere = true;
    for (const struct group *group = groups; group->count; group++)
        if (has_laggards(inquiry, group))
            for (size_t i = group->behind; i < group->count; i++)
                group->members[i].process->is_ahead = true;
    /* A rank that is behind because it waits for others is not the cause. */
    for (const struct group *group = groups; group->count; group++) {
        if (!has_laggards(inquiry, group))
            continue;
        for (const struct member *member = group->members; member < group->members + group->behind;
             member++) {
            all_are_ahead_elsewhere &= member->process->is_ahead;
            if (member->process->is_ahead || is_stuck(inquiry, member->process) ||
                (best && best->behind <= group->behind))
                continue;
            best = group;
            culprit = member;
        }
    }
    if (best)
        return blame_laggard(inquiry, best, culprit);
    return all_are_ahead_elsewhere && inquiry->is_whole && blame_circle(inquiry, groups);
}
