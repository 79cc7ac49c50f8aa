/* Takes in a job, and applies the node's settings to it. */
#pragma once

#include "daemon/job/job.h"

bool job_start(struct local_client *client, const Ferry__Hello *hello, struct error *why);
void job_apply_settings(struct job *job);
