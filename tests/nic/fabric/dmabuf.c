#include "tests/nic/fabric/dmabuf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "daemon/base/map.h"

static struct map by_inode;
/* Those that were used until the last command, and the other unused ones. */
static struct list just_left, unused;

static struct dmabuf *keep(int fd, int ordinal)
{
    char path[32];
    struct stat about;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int watch = fstat(fd, &about) ? -1 : open(path, O_RDWR | O_CLOEXEC);
    if (watch < 0)
        return NULL;
    struct dmabuf *dmabuf = NEW(struct dmabuf);
    *dmabuf = (struct dmabuf){
        .ordinal = ordinal, .size = about.st_size, .watch = watch, .inode = about.st_ino};
    map_put(&by_inode, dmabuf->inode, dmabuf);
    list_append(&unused, &dmabuf->in_unused);
    return dmabuf;
}

int dmabuf_add(const struct gpu_range *range, struct fds *fds)
{
    struct dmabuf *dmabuf = fds->count ? keep(fds->fds[0], gpu_ordinal(range->uuid)) : NULL;
    if (!dmabuf)
        return EMFILE;
    dmabuf->range = *range;
    for (unsigned i = 1; i < fds->count; i++)
        dmabuf->parts.fds[dmabuf->parts.count++] = fds->fds[i];
    fds->count = 1;
    return 0;
}

struct dmabuf *dmabuf_find(int fd)
{
    static const char prefix[] = "/memfd:" PLAIN_DMABUF_NAME;
    char path[32], name[64] = "";
    struct stat about;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (fstat(fd, &about) || !about.st_ino || readlink(path, name, sizeof name - 1) < 0 ||
        strncmp(name, "/memfd:", strlen("/memfd:")) != 0)
        return NULL;
    struct dmabuf *known = map_get(&by_inode, about.st_ino);
    if (known || strncmp(name, prefix, strlen(prefix)) != 0)
        return known;
    return keep(fd, (int)strtol(name + strlen(prefix), NULL, 10));
}

bool dmabuf_use(struct dmabuf *dmabuf)
{
    if (dmabuf->range.length && !dmabuf->memory) {
        if (!(dmabuf->memory = gpu_import(&dmabuf->range, dmabuf->parts.fds)))
            return false;
    } else if (!dmabuf->range.length && !dmabuf->plain) {
        void *bytes =
            mmap(NULL, dmabuf->size, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf->watch, 0);
        if (bytes == MAP_FAILED)
            return false;
        dmabuf->plain = bytes;
    }
    dmabuf->users++;
    list_remove(&dmabuf->in_unused);
    return true;
}

void dmabuf_leave(struct dmabuf *dmabuf)
{
    if (!--dmabuf->users)
        list_append(&just_left, &dmabuf->in_unused);
}

static void forget_if_closed(struct dmabuf *dmabuf)
{
    if (flock(dmabuf->watch, LOCK_EX | LOCK_NB) != 0)
        return;
    list_remove(&dmabuf->in_unused);
    map_remove(&by_inode, dmabuf->inode);
    fds_close(&dmabuf->parts);
    close(dmabuf->watch);
    free(dmabuf);
}

bool dmabuf_sweep(void)
{
    static uint64_t next_look;
    while (!list_is_empty(&just_left)) {
        struct dmabuf *dmabuf = LIST_POP(&just_left, struct dmabuf, in_unused);
        if (dmabuf->memory)
            gpu_release(dmabuf->memory);
        else
            munmap(dmabuf->plain, dmabuf->size);
        dmabuf->memory = NULL;
        dmabuf->plain = NULL;
        list_append(&unused, &dmabuf->in_unused);
    }
    if (!list_is_empty(&unused) && clock_now() >= next_look) {
        LIST_EACH (struct dmabuf, dmabuf, &unused, in_unused)
            forget_if_closed(dmabuf);
        next_look = clock_now() + 50 * MILLISECOND;
    }
    return !list_is_empty(&unused);
}
