#include "daemon/memory/sealed.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

bool sealed_check(int fd, uint64_t offset, uint64_t length, struct error *why)
{
    struct statfs system;
    struct stat file;
    /* Seals first: they never wait on a file system that the client serves. Huge pages are
     * refused because a hole in them can fault. */
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(fd, &file) != 0)
        return failed(why, ERROR_BAD_REQUEST,
                      "shared memory must be a memfd sealed against shrinking");
    uint64_t size = (uint64_t)file.st_size;
    if (offset > size || length > size - offset)
        return failed(why, ERROR_BAD_REQUEST,
                      "offset %" PRIu64 " and length %" PRIu64
                      " do not fit the memfd, which has %" PRIu64 " bytes",
                      offset, length, size);
    return true;
}
