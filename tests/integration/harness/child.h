/* Child processes that do not outlive their parent. The thread that lasts longest forks them. */
#pragma once

#include <sys/types.h>

#include "tests/integration/harness/check.h"

/* Like fork. In the child, a failed assertion ends the process. */
pid_t child_fork(void);
/* In the child: becomes this user, with a group of the same number. 0 changes nothing. */
void child_become(uid_t user);
/* These two make `*pid` 0 once it has ended. The status is an exit status, or 128 + a signal. */
bool child_has_ended(pid_t *pid, int *status);
void child_kill(pid_t *pid);
