/* Whether a process gets anywhere. */
#pragma once

#include "daemon/job/job.h"

/* A wait of this length, with no message moving, is taken for being stuck. */
uint64_t stuck_after(const struct node *node);
/* When a message last moved on any of its connections, to within a sample. */
uint64_t job_moved_at(const struct job *job);
/* For how long it has waited on some connection while none has moved a message. */
uint64_t job_stalled_for(const struct job *job);
/* How long the workers have waited for a core in the window. */
uint64_t workers_starved_lately(const struct node *node);
