#include "daemon/base/posix.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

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
