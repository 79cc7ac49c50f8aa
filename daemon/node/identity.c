#include "daemon/node/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/alloc.h"

enum {
    CONTAINER_ID_DIGITS = 64,
    SHORT_ID_DIGITS = 12,
    /* A group's entry lists all of its members. */
    GROUP_ENTRY_SIZE = 4 << 20,
};

static void read_proc(pid_t pid, const char *name, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    if (fd >= 0)
        close(fd);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[length > 0 ? length : 0] = '\0';
}

void identity_parse_cgroup(struct identity *identity, const char *text)
{
    /* Docker, containerd, CRI-O and Podman all name a cgroup after the container's id. */
    for (const char *at = text; *at;) {
        size_t digits = strspn(at, "0123456789abcdef");
        if (digits == CONTAINER_ID_DIGITS)
            snprintf(identity->container, sizeof identity->container, "%.*s", SHORT_ID_DIGITS, at);
        at += digits ? digits : 1;
    }
    const char *job = strstr(text, "slurm") ? strstr(text, "/job_") : NULL;
    if (job) {
        job += strlen("/job_");
        snprintf(identity->slurm_job, sizeof identity->slurm_job, "%.*s",
                 (int)strspn(job, "0123456789"), job);
    }
}

void identity_read(struct identity *identity, pid_t pid, uid_t uid)
{
    char text[8192];
    struct passwd entry, *found = NULL;
    if (getpwuid_r(uid, &entry, text, sizeof text, &found) == 0 && found)
        snprintf(identity->user, sizeof identity->user, "%s", found->pw_name);
    else
        snprintf(identity->user, sizeof identity->user, "%u", uid);
    if (pid <= 0)
        return;
    read_proc(pid, "comm", identity->process, sizeof identity->process);
    read_proc(pid, "cgroup", text, sizeof text);
    identity_parse_cgroup(identity, text);
}

static bool find_group(const char *name, gid_t *gid)
{
    char *end;
    *gid = (gid_t)strtoul(name, &end, 10);
    if (!*end)
        return true;
    char *text = alloc_zeroed(GROUP_ENTRY_SIZE, 1);
    struct group entry, *found = NULL;
    if (getgrnam_r(name, &entry, text, GROUP_ENTRY_SIZE, &found) == 0 && found)
        *gid = found->gr_gid;
    free(text);
    return found;
}

bool identity_is_in_group(uid_t uid, const char *group)
{
    char text[8192];
    struct passwd entry, *user = NULL;
    gid_t wanted;
    if (getpwuid_r(uid, &entry, text, sizeof text, &user) != 0 || !user ||
        !find_group(group, &wanted))
        return false;
    int count = NGROUPS_MAX;
    gid_t *gids = alloc_zeroed(NGROUPS_MAX, sizeof *gids);
    count = getgrouplist(user->pw_name, user->pw_gid, gids, &count);
    while (count > 0 && gids[count - 1] != wanted)
        count--;
    free(gids);
    return count > 0;
}
