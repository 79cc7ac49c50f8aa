#include "client/ctl/usage.h"

#include <stdio.h>

#include "client/ctl/output.h"
#include "proto/paths.h"

const struct command_option command_options[] = {
    {OPTION_JSON, "json", NULL, "Print JSON", NULL},
    {OPTION_RUNTIME_DIR, "runtime-dir", "DIR", "Look for the daemon's sockets in DIR",
     "The default is `FERRY_RUNTIME_DIR`, or else `" DEFAULT_RUNTIME_DIR "`."},
    {OPTION_TIMEOUT, "timeout", "SECONDS", "Wait no longer than this",
     "By default `ping` waits 40 seconds for its answer and other commands wait 5, but `drain` "
     "waits for jobs with no limit. Times such as `500ms`, `2min` and `1h` work too."},
    {OPTION_FOLLOW, "follow", NULL, "Keep printing events as they come",
     "This carries on through a restart of the daemon."},
    {OPTION_JOB, "job", "JOB", "Show only this job, running or ended",
     "JOB is an id from `ferryctl jobs`, a Slurm job, a pod or a `FERRY_TAG`. Write `slurm:12` "
     "for a Slurm job alone."},
    {OPTION_SINCE, "since", "TIME", "Show what has run or happened since TIME",
     "TIME is a span such as `90min` or `24h`, or a local time such as `14:30`, `2025-03-01` or "
     "`2025-03-01 14:30:00`."},
    {OPTION_PEER, "peer", "HOST", "Show only connections with this host or address", NULL},
    {OPTION_NIC, "nic", "NAME", "Show or drain only this NIC", NULL},
    {OPTION_REASON, "reason", "TEXT", "Say why, for operators and for refused jobs",
     "It may have up to 255 bytes."},
    {OPTION_NODE, "node", NULL, "Check the node alone",
     "That leaves out this shell's environment, and running jobs."},
    {OPTION_ALL_PAIRS, "all-pairs", NULL, "Measure between every two nodes",
     "That takes one round for each node, in place of three."},
    {OPTION_MIN_GBPS, "min-gbps", "RATE", "Count a link below RATE Gb/s as slow",
     "Without it, only a link below 70% of the median is."},
    {OPTION_SYSFS, "sysfs", "DIR", "Read a snapshot or a copy of /sys instead",
     "No daemon is asked."},
    {OPTION_SUBNET, "subnet", "ADDRESS/BITS", "Choose the GID as nics.gid_subnet would", NULL},
    {OPTION_HELP, "help", NULL, "Print the usage", NULL},
    {OPTION_VERSION, "version", NULL, "Print the version", NULL},
};

const struct command commands[] = {
    {"status", "", command_status, .summary = "Show whether the daemon is healthy",
     .details = "It lists problems, warnings and the fabric, and exits with 1 if the daemon is "
                "unhealthy."},
    {"nics", "", command_nics, .summary = "List each NIC, and why it is not used"},
    {"why", "[--job JOB]", command_why, .options = OPTIONS_OF_HISTORY,
     .summary = "Find the rank or link that holds a job up",
     .details = "It asks all of the job's nodes, and exits with 1 if it has a finding. Without "
                "`--job` it looks at each running job, or if there is none, at those that ended in "
                "the last five minutes."},
    {"jobs", "[--since TIME]", command_jobs, .options = OPTIONS_OF_HISTORY,
     .summary = "List running and ended jobs",
     .details = "Each process is shown with its user, container, Slurm job, traffic and outcome. "
                "Without a filter, the last 256 ended ones are listed."},
    {"conns", "[--job JOB]", command_conns,
     .options = OPTIONS_OF_HISTORY | OPTION_PEER | OPTION_NIC,
     .summary = "Show what transfers wait for, by job and peer",
     .details = "The time is split between the sender, the receiver and the wire. With `--job` or "
                "`--since` it includes jobs that have ended. It exits with 1 if `why` has a "
                "finding about a running job that it shows."},
    {"stats", "", command_stats, .summary = "Show totals since the daemon started"},
    {"totals", "[--job JOB]", command_totals, .options = OPTION_JOB,
     .summary = "Show the traffic of each user and class, or of a job",
     .details =
         "The totals are this node's, and outlast jobs and restarts. With `--job` it sums that "
         "job's processes and their faults, and exits with 1 if there are none."},
    {"events", "[--follow]", command_events, .options = OPTION_FOLLOW | OPTIONS_OF_HISTORY,
     .needs = ADMIN_ONLY, .summary = "List faults, recoveries, stalls and errors",
     .details = "Without a filter, the last 512 are listed."},
    {"top", "", command_top, .summary = "Show live throughput by NIC and job",
     .details = "Press `q` to quit. Off a terminal it prints one second's rates."},
    {"metrics", "", command_metrics, .needs = ADMIN_ONLY,
     .summary = "Print metrics in Prometheus's format"},
    {"config", "", command_config, .needs = ADMIN_ONLY,
     .summary = "Show each setting in force, and its origin",
     .details = "It also shows the values that the last reload read, but that wait for a restart."},
    {"reload", "", command_reload, .needs = ADMIN_ONLY,
     .summary = "Read the settings again, and say what came of it",
     .details =
         "It names the settings that changed and those that need a restart. It exits with 1 if "
         "the file is not valid, and the old settings then stay in force."},
    {"migrate", "[FILE]", command_migrate, .options = OPTION_SYSFS, .takes = OPTIONAL_ARGUMENT,
     .needs = NO_DAEMON, .summary = "Turn NCCL's variables into a ferryd.conf",
     .details =
         "FILE is an `nccl.conf`, a script or a module file, or `-` for standard input. Without "
         "it, the environment and NCCL's own files are read. Comments name what has no "
         "equivalent. It exits with 1 if it could not understand a value or a line."},
    {"doctor", "[--node]", command_doctor, .options = OPTION_SYSFS | OPTION_NODE,
     .needs = NO_DAEMON, .summary = "Find what is wrong, and the remedy",
     .details = "It checks the daemon, the plugin, the environment, NICs, memory, GPUDirect and "
                "running jobs, "
                "and exits with 1 if it finds a warning or an error."},
    {"explain gid", "[--sysfs DIR]", command_explain_gid, .options = OPTION_SYSFS | OPTION_SUBNET,
     .needs = NO_DAEMON, .summary = "Show which GID each port takes, and why",
     .details = "Each entry of the GID table is listed with the reason that it won or lost."},
    {"explain gdr", "[--sysfs DIR]", command_explain_gdr, .options = OPTION_SYSFS,
     .needs = NO_DAEMON, .summary = "Show which GPUs and NICs use GPUDirect",
     .details = "For each pair it gives the PCI path, the reason, and what would change it."},
    {"snapshot", "DIR", command_snapshot, .options = OPTION_SYSFS, .takes = ONE_ARGUMENT,
     .needs = NO_DAEMON, .summary = "Save what --sysfs reads, for a bug report",
     .details = "The directory must be new or empty. The snapshot holds the node's addresses, and "
                "only root can include ACS settings. If the daemon answers, it also holds the "
                "daemon's report and history."},
    {"env", "", command_env, .needs = NO_DAEMON,
     .summary = "Print the environment that a job needs",
     .details = "The output is for a shell's `eval`. It exits with 1 if the plugin is not found."},
    {"run", "-- COMMAND...", command_run, .takes = COMMAND_LINE,
     .summary = "Run a job, and say what Ferry carried for it",
     .details = "It sets the job's environment, passes on signals, and exits as the job did. The "
                "summary goes to standard error, and only that needs the daemon."},
    {"ping", "HOST[:PORT]", command_ping, .takes = ONE_ARGUMENT, .needs = ADMIN_ONLY,
     .summary = "Check each rail to another node",
     .details = "The port is that of the other daemon, 7483 by default. It exits with 1 if a rail "
                "fails."},
    {"check", "HOSTS", command_check, .takes = ONE_ARGUMENT, .needs = ADMIN_ONLY,
     .options = OPTION_ALL_PAIRS | OPTION_MIN_GBPS, .summary = "Test every rail of a cluster",
     .details = "HOSTS is a file, or a list such as `node[001-512]`. The daemons need a cluster "
                "key. It exits with 1 if it has a finding."},
    {"drain", "[--reason TEXT]", command_drain, .options = OPTION_REASON | OPTION_NIC,
     .needs = ADMIN_ONLY, .summary = "Refuse new jobs and wait for running ones",
     .details =
         "With `--nic` it takes that NIC out of service instead, and waits for connections to move "
         "off it. If `--timeout` passes first, it exits with 1 and the daemon goes on draining."},
    {"undrain", "[--nic NAME]", command_undrain, .options = OPTION_NIC, .needs = ADMIN_ONLY,
     .summary = "Accept jobs again, or put a NIC back"},
    {0},
};

bool command_takes(const struct command *command, const struct command_option *option)
{
    return (command->options | OPTIONS_EVERYWHERE) & option->bit;
}

void print_help(const struct command *only)
{
    if (only) {
        printf("Usage: ferryctl %s %s\n%s.\n", only->name, only->usage, only->summary);
    } else {
        puts("Usage: ferryctl COMMAND [OPTION]...\n\nCommands:");
        for (const struct command *each = commands; each->name; each++)
            printf("  %-32s %s\n", words("%s %s", each->name, each->usage).text, each->summary);
    }
    puts("\nOptions:");
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        const struct command_option *option = &command_options[i];
        if (!only || command_takes(only, option))
            printf("  --%-30s %s\n",
                   words("%s %s", option->name, option->value ? option->value : "").text,
                   option->summary);
    }
    puts("\nThe sockets are in FERRY_RUNTIME_DIR by default, or else in " DEFAULT_RUNTIME_DIR ".\n"
         "Exit status: 0 for success, 1 for a failure or finding, 2 for wrong usage.");
}
