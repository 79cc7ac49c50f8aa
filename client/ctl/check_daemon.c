/* doctor: the daemon, its limits and its privileges. */
#include <pwd.h>
#include <string.h>
#include <sys/resource.h>

#include "client/ctl/doctor.h"

#define MEMLOCK_REMEDY                                                                    \
    "give ferryd LimitMEMLOCK=infinity, as its unit does, or `--ulimit memlock=-1` in a " \
    "container; a job's own limit does not matter"

/* The daemon would have to wait for a directory service to find this out. */
static void check_users(struct doctor *doctor)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    for (size_t i = 0; i < report->n_settings; i++) {
        struct words list = words("%s", report->settings[i]->value);
        char *rest = strcmp(report->settings[i]->name, "shares.users") == 0 ? list.text : NULL;
        /* Names and weights come by turns, and a weight is a number, as a user may be. */
        for (char *name; strcmp(list.text, "none") != 0 && (name = strsep(&rest, ":,; \t\"'"));) {
            if (name[strspn(name, "0123456789")] && !getpwnam(name))
                find(doctor, LEVEL_WARNING, "mend shares.users, and reload",
                     "shares.users names %s, but there is no such user", name);
        }
    }
}

void check_daemon(struct doctor *doctor)
{
    const struct answer *daemon = &doctor->node.daemon;
    if (!daemon->report) {
        find(doctor, LEVEL_ERROR, daemon->remedy.text, "%s", daemon->cause.text);
        return;
    }
    const Ferry__Status *status = daemon->report->status;
    struct answer client;
    if (reach_client_socket(doctor->call, &client))
        pass(doctor, "ferryd %s answers in %s", status->version, doctor->call->runtime_dir);
    else
        find(
            doctor, LEVEL_ERROR,
            "let jobs reach the socket and the directories above it; if it is gone, restart ferryd",
            "jobs cannot attach: %s", client.cause.text);
    if (status->draining)
        find(doctor, LEVEL_WARNING, "run `ferryctl undrain`",
             "it is draining: new jobs are refused");

    const char *remedy = "see the findings below, `ferryctl nics` and `ferryctl events`";
    for (size_t i = 0; i < status->n_problems; i++)
        find(doctor, LEVEL_ERROR, remedy, "%s", status->problems[i]);
    if (!status->healthy && !status->n_problems && !status->draining)
        find(doctor, LEVEL_ERROR, remedy, "it is unhealthy");
    for (size_t i = 0; i < status->n_warnings; i++)
        find(doctor, LEVEL_WARNING, remedy, "%s", status->warnings[i]);
    check_users(doctor);
}

static void check_own_memlock(struct doctor *doctor)
{
    struct rlimit limit;
    if (doctor->node.topology.port_count && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_max != RLIM_INFINITY)
        find(doctor, LEVEL_NOTE, MEMLOCK_REMEDY,
             "a ferryd started from here would have a memlock limit of %s",
             as_bytes(limit.rlim_max).text);
}

void check_memory(struct doctor *doctor)
{
    if (!doctor->node.daemon.report) {
        check_own_memlock(doctor);
        return;
    }
    const Ferry__Status *status = doctor->node.daemon.report->status;
    /* TCP pins nothing, and copies every byte anyway. */
    bool rdma = strcmp(status->fabric, "tcp") != 0;
    if (rdma && status->memlock_bytes)
        find(doctor, LEVEL_WARNING, MEMLOCK_REMEDY,
             "ferryd's memlock limit is %s, for all jobs' registrations together",
             as_bytes(status->memlock_bytes).text);
    if (status->maps_host_memory)
        pass(doctor, "jobs' host memory is mapped, not copied");
    else
        find(doctor, rdma ? LEVEL_WARNING : LEVEL_NOTE,
             "start ferryd in the host's PID namespace with memory.map_host=yes and the "
             "capabilities CAP_CHECKPOINT_RESTORE, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, as its "
             "unit does",
             "jobs' host memory is copied, not mapped: %s", status->host_memory_reason);
}
