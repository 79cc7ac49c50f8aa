/* Making a stall known: as an event, in the metrics and the history, and in the job's own log. */
#pragma once

#include "daemon/job/job.h"

/* Does nothing if this stall has been told of already. */
void tell_of_stall(struct job *job, const Ferry__Verdict *verdict);
void tell_that_stall_is_over(struct job *job, uint64_t length);
