#include "daemon/memory/map_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool parse_line(const char *line, struct mapping *mapping)
{
    char access[5];
    int name_at = 0;
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
               &mapping->start, &mapping->end, access, &mapping->offset, &mapping->major,
               &mapping->minor, &mapping->inode, &name_at) != 7)
        return false;
    mapping->shared_anonymous =
        strcmp(access, "rw-s") == 0 && strcmp(line + name_at, "/dev/zero (deleted)\n") == 0;
    return true;
}

bool map_files_find(const struct map_request *request, struct mapping *mapping, struct error *why)
{
    char path[64], *line = NULL;
    size_t capacity = 0;
    bool found = false;

    snprintf(path, sizeof path, "/proc/%d/maps", request->pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return failed(why, ERROR_HOST_MEMORY, "cannot read %s: %s (it takes CAP_SYS_PTRACE)", path,
                      strerror(errno));
    while (!found && getline(&line, &capacity, maps) > 0)
        found = parse_line(line, mapping) && mapping->end > request->address;
    free(line);
    fclose(maps);

    if (!found || mapping->start > request->address ||
        request->length > mapping->end - request->address)
        return failed(why, ERROR_HOST_MEMORY, "the range is not within one of the job's mappings");
    return true;
}

/* The mapping may have been replaced since its line was read. */
static bool is_that_mapping(int handle, const struct map_request *request,
                            const struct mapping *mapping, uint64_t offset, struct error *why)
{
    struct stat file;
    if (fstat(handle, &file) != 0 || !S_ISREG(file.st_mode) || file.st_ino != mapping->inode ||
        file.st_dev != makedev(mapping->major, mapping->minor))
        return failed(why, ERROR_HOST_MEMORY, "the mapping changed while it was being opened");
    if (file.st_uid != request->uid)
        return failed(why, ERROR_HOST_MEMORY, "the memory belongs to another user");
    /* mremap can make a mapping longer than its file. */
    if (offset > (uint64_t)file.st_size || request->length > (uint64_t)file.st_size - offset)
        return failed(why, ERROR_HOST_MEMORY, "the range runs past the end of its memory");

    /* While the process lives, its number cannot have gone to another. */
    struct pollfd exited = {.fd = request->pidfd, .events = POLLIN};
    return (request->pidfd >= 0 && poll(&exited, 1, 0) == 0) ||
           failed(why, ERROR_HOST_MEMORY, "the job has exited");
}

int map_files_open(const struct map_request *request, uint64_t *offset, struct error *why)
{
    struct mapping mapping;
    char path[96];
    if (!map_files_find(request, &mapping, why))
        return -1;
    if (!mapping.shared_anonymous) {
        error_set(why, ERROR_HOST_MEMORY, "the range is not shared anonymous memory");
        return -1;
    }
    *offset = mapping.offset + (request->address - mapping.start);

    /* O_PATH has no side effects, whatever the link now leads to. */
    snprintf(path, sizeof path, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, request->pid,
             mapping.start, mapping.end);
    int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0) {
        error_set(why, ERROR_HOST_MEMORY,
                  "cannot open /proc/PID/map_files: %s (it takes CAP_CHECKPOINT_RESTORE, and for "
                  "other users CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH)",
                  strerror(errno));
        return -1;
    }
    int fd = -1;
    if (is_that_mapping(handle, request, &mapping, *offset, why)) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
        if ((fd = open(path, O_RDWR | O_CLOEXEC)) < 0)
            error_set(why, ERROR_HOST_MEMORY, "cannot reopen the memory: %s", strerror(errno));
    }
    close(handle);
    return fd;
}
