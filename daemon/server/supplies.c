#include "daemon/server/supplies.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* About what one more job takes. */
enum {
    SPARE_FDS = 24,
    SPARE_MAPPINGS = 32,
    SPARE_MEMORY = 32 << 20,
    SPARE_LOCKED_MEMORY = 1 << 20,
};

#define UNKNOWN UINT64_MAX

bool has_spare_fds(struct error *why)
{
    int fds[SPARE_FDS] = {eventfd(0, EFD_CLOEXEC)}, count = fds[0] >= 0;
    while (count && count < SPARE_FDS && (fds[count] = fcntl(fds[0], F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    int error = count < SPARE_FDS ? errno : 0;
    while (count)
        close(fds[--count]);
    if (error == ENFILE)
        return failed(why, ERROR_SYSTEM,
                      "ferryd is short of file descriptors: the node has none left (fs.file-max)");
    return error != EMFILE ||
           failed(why, ERROR_SYSTEM,
                  "ferryd is short of file descriptors: raise its limit of %d (LimitNOFILE)",
                  getdtablesize());
}

/* What follows `key` on the first line that starts with it. It lasts as long as `line`. */
static char *find_line(const char *path, const char *key, char line[PATH_MAX])
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, PATH_MAX, file))
        found = strncmp(line, key, strlen(key)) == 0;
    if (file)
        fclose(file);
    return found ? line + strlen(key) : NULL;
}

static uint64_t find_number(const char *directory, const char *name, const char *key, int base)
{
    char path[PATH_MAX + 64], line[PATH_MAX], *end;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    const char *text = find_line(path, key, line);
    uint64_t number = text ? strtoull(text, &end, base) : 0;
    return text && end != text ? number : UNKNOWN;
}

/* Trying meets every limit: RLIMIT_AS, RLIMIT_DATA, strict overcommit and vm.max_map_count. */
static bool can_map(struct error *why)
{
    size_t page = (size_t)getpagesize();
    char *memory =
        mmap(NULL, SPARE_MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool can = memory != MAP_FAILED;
    for (size_t i = 1; can && i < SPARE_MAPPINGS; i += 2)
        can = mprotect(memory + i * page, page, PROT_NONE) == 0;
    if (memory != MAP_FAILED)
        munmap(memory, SPARE_MEMORY);
    return can || failed(why, ERROR_SYSTEM,
                         "ferryd is short of memory: it cannot map any more; see LimitAS, "
                         "LimitDATA, vm.max_map_count and vm.overcommit_memory");
}

/* The page cache can be taken back, and so does not count. */
static bool has_room_in(const char *group)
{
    uint64_t most = find_number(group, "memory.max", "", 10);
    if (most == UNKNOWN)
        return true;
    uint64_t used = find_number(group, "memory.current", "", 10);
    uint64_t active = find_number(group, "memory.stat", "active_file ", 10);
    uint64_t inactive = find_number(group, "memory.stat", "inactive_file ", 10);
    return used == UNKNOWN || active == UNKNOWN || inactive == UNKNOWN ||
           used + SPARE_MEMORY <= most + active + inactive;
}

static bool has_room_in_cgroup(struct error *why)
{
    static const char root[] = "/sys/fs/cgroup";
    char line[PATH_MAX], group[PATH_MAX];
    const char *own = find_line("/proc/self/cgroup", "0::", line);
    snprintf(group, sizeof group, "%s%.*s", root, own ? (int)strcspn(own, "\n") : 0, own ?: "");
    for (; strlen(group) >= strlen(root); *strrchr(group, '/') = '\0')
        if (!has_room_in(group))
            return failed(why, ERROR_SYSTEM,
                          "ferryd is short of memory: raise the limit of %.200s (MemoryMax)",
                          group);
    return true;
}

bool has_spare_memory(struct error *why)
{
    if (find_number("/proc", "meminfo", "MemAvailable:", 10) < SPARE_MEMORY / 1024)
        return failed(why, ERROR_SYSTEM, "ferryd is short of memory: the node has none left");
    return can_map(why) && has_room_in_cgroup(why);
}

bool has_spare_locked_memory(struct error *why)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        find_number("/proc/self", "status", "CapEff:", 16) >> CAP_IPC_LOCK & 1)
        return true;
    uint64_t pinned_kib = find_number("/proc/self", "status", "VmPin:", 10);
    return pinned_kib == UNKNOWN ||
           pinned_kib * 1024 + SPARE_LOCKED_MEMORY + limit.rlim_cur / 16 <= limit.rlim_cur ||
           failed(why, ERROR_SYSTEM,
                  "ferryd is short of locked memory: it has pinned %" PRIu64
                  " KiB of the %ju that it may (LimitMEMLOCK)",
                  pinned_kib, (uintmax_t)limit.rlim_cur / 1024);
}

bool has_spare_disk(int directory, const char *path, struct error *why)
{
    struct statvfs disk;
    if (fstatvfs(directory, &disk) != 0)
        return failed(why, ERROR_SYSTEM, "the runtime directory %s is out of reach: %s", path,
                      strerror(errno));
    bool full = (disk.f_blocks && !(geteuid() ? disk.f_bavail : disk.f_bfree)) ||
                (disk.f_files && !disk.f_favail);
    return !(full || disk.f_flag & ST_RDONLY) ||
           failed(why, ERROR_SYSTEM,
                  "the runtime directory %s is %s, so jobs may not outlive a restart", path,
                  full ? "on a full disk" : "read-only");
}
