/* The variables that a job needs, and those that NCCL reads from its files. */
#pragma once

#include "client/ctl/command.h"

/* Sets in this process what a job needs. False, having said so, if the plugin cannot be found. */
bool set_job_environment(const struct invocation *call);
/* Adds what NCCL's configuration files set and the environment does not. */
void load_nccl_files(void);
