#include "daemon/memory/maps.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The kernel's struct procmap_query, which older headers lack. */
struct query {
    uint64_t size, flags, address;
    uint64_t start, end, access, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)

enum {
    ACCESS_SHARED = 0x08,
    COVERING_OR_NEXT = 0x10,
};

static bool look_up(struct maps *maps, uint64_t address, struct mapping *mapping)
{
    struct query query = {.size = sizeof query, .flags = COVERING_OR_NEXT, .address = address};
    if (ioctl(fileno(maps->file), QUERY_MAPPING, &query) != 0)
        return false;
    *mapping = (struct mapping){.start = query.start,
                                .end = query.end,
                                .offset = query.offset,
                                .inode = query.inode,
                                .device = makedev(query.major, query.minor),
                                .shared = query.access & ACCESS_SHARED};
    return true;
}

/* "START-END rw-s OFFSET MAJOR:MINOR INODE NAME" */
static bool read_line(struct maps *maps, struct mapping *mapping)
{
    char line[256], *at;
    if (!fgets(line, sizeof line, maps->file))
        return false;
    mapping->start = strtoull(line, &at, 16);
    mapping->end = strtoull(at + 1, &at, 16);
    mapping->shared = at[4] == 's';
    mapping->offset = strtoull(at + 5, &at, 16);
    unsigned major = (unsigned)strtoul(at, &at, 16), minor = (unsigned)strtoul(at + 1, &at, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = strtoull(at, NULL, 10);
    while (!strchr(line, '\n') && fgets(line, sizeof line, maps->file)) {
    }
    return true;
}

bool maps_open(struct maps *maps, pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    if (!(maps->file = fopen(path, "re")))
        return false;
    maps->is_indexed = look_up(maps, 0, &(struct mapping){0});
    return true;
}

void maps_close(struct maps *maps)
{
    fclose(maps->file);
}

bool maps_next(struct maps *maps, uint64_t address, struct mapping *mapping)
{
    if (maps->is_indexed)
        return look_up(maps, address, mapping);
    while (read_line(maps, mapping))
        if (mapping->end > address)
            return true;
    return false;
}

dev_t maps_shared_memory_device(void)
{
    static _Atomic dev_t device;
    struct stat file;
    int fd = device ? -1 : memfd_create("probe", MFD_CLOEXEC);
    if (fd >= 0 && fstat(fd, &file) == 0)
        device = file.st_dev;
    if (fd >= 0)
        close(fd);
    return device;
}
