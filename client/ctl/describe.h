/* Parts of a report in words, for the commands that share them. */
#pragma once

#include "client/ctl/output.h"
#include "proto/admin.pb-c.h"

/* All zero if the daemon left it out. */
const Ferry__Traffic *traffic_or_none(const Ferry__Traffic *traffic);
/* As in "4 host mapped, 2 GPU dma-buf"; empty if there are none. */
struct words describe_ways(const Ferry__Ways *ways);
/* Its Slurm job, pod and container; empty if it has none. */
struct words describe_origin(const Ferry__Job *job);
struct words describe_user(const Ferry__Job *job);
/* As in "rank 2 (node17, pid 4411)". */
struct words describe_process(const Ferry__Process *process);
struct words describe_speed(const Ferry__Nic *nic);
const char *describe_health(const Ferry__Status *status);
bool job_is_running(const Ferry__Job *job);
/* NULL if the report has no such NIC, or is NULL. */
const Ferry__Nic *report_nic(const Ferry__Report *report, const char *name);
