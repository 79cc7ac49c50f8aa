/* The processes on this node that a walk takes for one job: those of one user that share a
 * communicator, or their launcher's name for the job. A walk comes to each process once. */
#pragma once

#include "daemon/job/job.h"

enum {
    KIN_MAX = 64
};

/* It lasts for one turn. */
struct kin {
    uint64_t walk;
    struct job *jobs[KIN_MAX];
    unsigned count;
    bool overflowed;
};

bool job_has_seen_walk(const struct job *job, uint64_t walk);
/* Does nothing if the walk has been there. */
void kin_add(struct kin *kin, struct job *job);
/* Adds the relatives of those that it has. */
void kin_complete(struct kin *kin, struct node *node);
