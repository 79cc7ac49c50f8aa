/* Takes in a job, and keeps it told of the node's settings. */
#pragma once

#include "daemon/job/job.h"

bool job_start(struct local_client *client, const Ferry__Hello *hello, struct error *why);
void job_apply_settings(struct job *job);
/* Sends one if it is due. */
void job_heartbeat(struct job *job, bool at_once);
