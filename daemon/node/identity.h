/* Who a process is, in the terms that operators use. Plain values. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct identity {
    char user[64], process[32], container[16], slurm_job[24];
};

/* It may block on a directory service. Any thread. What cannot be learned is left empty. */
void identity_read(struct identity *identity, pid_t pid, uid_t uid);
/* Whether the user database has the user in the group, given by name or number. It may block too.
 */
bool identity_is_in_group(uid_t uid, const char *group);
/* Finds the container and the Slurm job in the text of /proc/PID/cgroup. */
void identity_parse_cgroup(struct identity *identity, const char *text);
