/* Opens and closes connections for a job. */
#pragma once

#include "daemon/job/job.h"

void ends_request(struct job *job, const Ferry__End *request);
