#include "client/lib/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

bool memfd_ensure(int *fd, const char *name, uint64_t size, struct error *error)
{
    /* Going over this limit would not fail, but kill the job. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return failed(error, ERROR_SYSTEM,
                      "the file size limit is too low for shared memory; raise `ulimit -f`");
    if (*fd < 0)
        *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
            fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0) ||
           failed(error, ERROR_SYSTEM, "cannot create shared memory: %s", strerror(errno));
}

void *memfd_map(int fd, uint64_t offset, uint64_t size, struct error *error)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (memory == MAP_FAILED) {
        error_set(error, ERROR_SYSTEM, "cannot map shared memory: %s", strerror(errno));
        return NULL;
    }
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

void memfd_unmap(void *memory, uint64_t size)
{
    munmap(memory, size);
}

bool memfd_fill(int fd, uint64_t offset, const void *from, uint64_t size, struct error *error)
{
    uint64_t page = (uint64_t)getpagesize();
    for (uint64_t done = 0; done < size;) {
        const char *at = (const char *)from + done;
        ssize_t written = TEMP_FAILURE_RETRY(pwrite(fd, at, size - done, (off_t)(offset + done)));
        if (written < 0 && errno != EFAULT)
            return failed(error, ERROR_SYSTEM, "cannot fill shared memory: %s", strerror(errno));
        done += written > 0 ? (uint64_t)written : page - (uintptr_t)at % page;
    }
    return true;
}

void memfd_discard(int fd, uint64_t offset, uint64_t size)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}
