/* Takes in a job. */
#pragma once

#include "daemon/job/job.h"

bool job_start(struct local_client *client, const Ferry__Hello *hello, struct error *why);
