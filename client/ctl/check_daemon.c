/* doctor: the daemon, its limits and its privileges. */
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/resource.h>

#include "client/ctl/doctor.h"

#define MEMLOCK_REMEDY                                                                    \
    "give ferryd LimitMEMLOCK=infinity, as its unit does, or `--ulimit memlock=-1` in a " \
    "container; a job's own limit does not matter"

/* The setting is a list of pairs, one side of which names a user or @group. */
static void check_names(struct doctor *doctor, const Ferry__Setting *setting, bool right_side)
{
    struct words list = words("%s", setting->value);
    for (char *joint = list.text; (joint = strpbrk(joint, ":=")); joint++) {
        const char *blanks = " \t\"'", *ends = ":=, \t\"'[]";
        char *start = joint + 1 + strspn(joint + 1, blanks);
        if (!right_side) {
            for (start = joint; start > list.text && strchr(blanks, start[-1]);)
                start--;
            while (start > list.text && !strchr(ends, start[-1]))
                start--;
        }
        bool is_group = *start == '@';
        start += is_group;
        const struct words name = words("%.*s", (int)strcspn(start, ends), start);
        if (name.text[strspn(name.text, "0123456789")] &&
            !(is_group ? (void *)getgrnam(name.text) : (void *)getpwnam(name.text)))
            find(doctor, LEVEL_WARNING, words("mend %s, and reload", setting->name).text,
                 "%s names %s, but there is no such %s", setting->name, name.text,
                 is_group ? "group" : "user");
    }
}

/* The daemon would have to wait for a directory service to find this out. */
static void check_users(struct doctor *doctor)
{
    const Ferry__Report *report = doctor->node.daemon.report;
    for (size_t i = 0; i < report->n_settings; i++) {
        const Ferry__Setting *setting = report->settings[i];
        bool of_members = strcmp(setting->name, "shares.members") == 0;
        if (of_members || strcmp(setting->name, "shares.users") == 0 ||
            strcmp(setting->name, "shares.user_caps") == 0)
            check_names(doctor, setting, of_members);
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
        find(doctor, doctor->call->node_only ? LEVEL_ERROR : LEVEL_WARNING,
             "run `ferryctl undrain`", "it is draining: %s",
             *status->drain_reason ? status->drain_reason : "new jobs are refused");

    const char *remedy = "see the findings below, `ferryctl nics` and `ferryctl events`";
    for (size_t i = 0; i < status->n_problems; i++)
        find(doctor, LEVEL_ERROR, remedy, "%s", status->problems[i]);
    if (!status->healthy && !status->n_problems && !status->draining)
        find(doctor, LEVEL_ERROR, remedy, "it is unhealthy");
    for (size_t i = 0; i < status->n_warnings; i++)
        find(doctor, LEVEL_WARNING,
             strstr(status->warnings[i], "settings") ? "see `ferryctl config`; reload a mended "
                                                       "file, or restart ferryd, which jobs survive"
                                                     : remedy,
             "%s", status->warnings[i]);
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
             "on Linux 5.9 or later, start ferryd in the host's PID namespace with "
             "memory.map_host=yes and the "
             "capabilities CAP_CHECKPOINT_RESTORE, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, as its "
             "unit does",
             "jobs' host memory is copied, not mapped: %s", status->host_memory_reason);
}
