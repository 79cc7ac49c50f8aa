/* A job's registered memory. Every region is registered on every NIC that the job uses, so that any
 * of its connections can name it, also after a failover. Each of these is a step of the job. */
#pragma once

#include "daemon/job/job.h"

void regions_add(struct job *job, const Ferry__Region *request, struct frame *frame);
void regions_release(struct job *job, uint32_t id);
/* Opens the NICs that the job wants and lacks, and registers its regions there. */
void regions_extend(struct job *job);
/* Also closes its domains. */
/* With `keeps_copies`, what lingering connections need stays. */
void regions_release_all(struct job *job, bool keeps_copies);
