/* A job's own NCCL_IB_TC, NCCL_IB_SL and NCCL_IB_HCA, as far as nics.job_variables allows them. */
#pragma once

#include "daemon/job/job.h"

/* Any of enum job_variable: those that the settings allow, and the fabric can act on. */
unsigned job_variables_allowed(const struct node *node);
/* False if one of them would be honoured, but cannot be. */
bool job_variables_read(struct job_variables *variables, const struct node *node,
                        const Ferry__Hello *hello, struct error *why);
