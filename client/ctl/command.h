/* What the user asked for, and the commands that answer. ferryctl has one thread. */
#pragma once

#include <stdbool.h>

#include "common/topology/nic.h"

enum {
    /* A failure or a finding is EXIT_FAILURE. */
    EXIT_USAGE = 2
};

struct invocation {
    bool json, follow, all_pairs, node_only;
    double min_gbps;
    /* 0 if not given. */
    uint64_t timeout_ms;
    const char *runtime_dir;
    /* NULL for this machine. */
    const char *sysfs;
    struct subnet subnet;
    /* Filters, which are NULL or 0 if not given. */
    const char *job, *peer, *nic;
    uint64_t since_unix_ms;
    /* NULL if not given. */
    const char *reason;
    /* What follows the command's name; ends with NULL. */
    char **arguments;
};

/* Each returns the exit status. */
typedef int command_function(const struct invocation *call);

command_function command_status, command_nics, command_stats, command_metrics, command_jobs,
    command_conns, command_events, command_drain, command_undrain, command_ping, command_top,
    command_explain_gid, command_explain_gdr, command_snapshot, command_env, command_run,
    command_doctor, command_why, command_check, command_config, command_reload, command_migrate,
    command_totals;
