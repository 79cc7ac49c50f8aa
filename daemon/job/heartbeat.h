/* Heartbeats tell a job that the daemon is alive. They also tell the daemon that the job is
 * suspended, by whatever means: it then leaves one unread.
 *
 * Deadlines run on the job's clock, which stands still while the job or this daemon is stopped. */
#pragma once

#include "daemon/job/job.h"

/* Once in each HEARTBEAT_PERIOD. */
void job_beat(struct job *job);
/* Sends a heartbeat, which carries the deadline. */
void job_tell_deadline(struct job *job);

/* Only differences of these times mean anything. */
uint64_t job_now(const struct job *job);
/* How much of the last `span` of the node's time the job is known to have run. */
uint64_t job_ran_for(const struct job *job, uint64_t span);
