#include "daemon/why/kin.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/conn/connection.h"

enum {
    /* Each pass may find the relatives of the last one's. Nearly always one finds them all. */
    PASSES = 4
};

bool job_has_seen_walk(const struct job *job, uint64_t walk)
{
    for (unsigned i = 0; i < WALKS_REMEMBERED; i++)
        if (job->walks[i] == walk)
            return true;
    return false;
}

void kin_add(struct kin *kin, struct job *job)
{
    if (job_is_ending(job) || job_has_seen_walk(job, kin->walk))
        return;
    kin->overflowed |= kin->count == KIN_MAX;
    if (kin->overflowed)
        return;
    job->walks[job->walk_count++ % WALKS_REMEMBERED] = kin->walk;
    kin->jobs[kin->count++] = job;
}

/* Whether the set had it. A job's communicators count only for its own user. */
static bool look_up(struct map *set, struct job *job, uint64_t communicator, bool adds)
{
    uint64_t key = (communicator + job->owner.uid * UINT64_C(0x9e3779b97f4a7c15)) ?: 1;
    const struct job *holder = map_get(set, key);
    if (adds && !holder && communicator)
        map_put(set, key, job);
    return holder && holder->owner.uid == job->owner.uid;
}

static bool look_up_all(struct map *set, struct job *job, bool adds)
{
    bool found = false;
    for (size_t i = 0; job->progress && i < job->progress->n_memberships; i++)
        found |= look_up(set, job, job->progress->memberships[i]->communicator, adds);
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        found |= look_up(set, job, connection->communicator, adds);
    return found;
}

static bool was_launched_with(const struct kin *kin, const struct job *job)
{
    for (unsigned i = 0; i < kin->count && *job->record.launch; i++)
        if (kin->jobs[i]->owner.uid == job->owner.uid &&
            strcmp(kin->jobs[i]->record.launch, job->record.launch) == 0)
            return true;
    return false;
}

void kin_complete(struct kin *kin, struct node *node)
{
    struct map communicators = {0};
    for (unsigned pass = 0, known = 0; pass < PASSES && known < kin->count; pass++) {
        for (; known < kin->count; known++)
            look_up_all(&communicators, kin->jobs[known], true);
        LIST_EACH (struct job, job, &node->jobs, in_node)
            if (!job_has_seen_walk(job, kin->walk) &&
                (was_launched_with(kin, job) || look_up_all(&communicators, job, false)))
                kin_add(kin, job);
    }
    free(communicators.entries);
}
