/* Which process of which job is at an end of a connection. Plain values; a zeroed one is nobody. */
#pragma once

#include "common/topology/address.h"
#include "daemon/base/scratch.h"
#include "proto/admin.pb-c.h"

/* See Process in admin.proto. */
struct process_name {
    bool known;
    char host[65], address[SOCKET_TEXT_SIZE], slurm_job[24], pod[64];
    uint32_t pid;
    int rank, world_rank;
};

/* A process that has gone or has closed its connections. */
struct departure {
    struct process_name who;
    /* It ran no exit handlers. */
    bool killed;
};

/* NULL stands for nobody, both ways. */
struct process_name name_from_message(const Ferry__Process *message);
Ferry__Process *name_to_message(struct scratch *scratch, const struct process_name *name);
