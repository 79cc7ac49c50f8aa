#include "daemon/node/identity.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    CONTAINER_ID_DIGITS = 64,
    SHORT_ID_DIGITS = 12,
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
