#include "daemon/base/posix.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"

void close_from(int lowest)
{
    DIR *open_fds = opendir("/proc/self/fd");
    if (!open_fds)
        _exit(EXIT_FAILURE);
    for (const struct dirent *entry; (entry = readdir(open_fds));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= lowest && fd != dirfd(open_fds))
            close(fd);
    }
    closedir(open_fds);
}

void cond_init_monotonic(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t until)
{
    struct timespec limit = {(time_t)(until / SECOND), (long)(until % SECOND)};
    return pthread_cond_timedwait(condition, lock, &limit) == 0;
}
