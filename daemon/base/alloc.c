#include "daemon/base/alloc.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"

static void *or_exit(void *memory)
{
    if (!memory) {
        log_fatal("out of memory; exiting so that a new daemon can take over");
        _exit(EXIT_FAILURE);
    }
    return memory;
}

void *alloc_zeroed(size_t count, size_t size)
{
    return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *alloc_grow(void *old, size_t old_count, size_t count, size_t size)
{
    char *grown = or_exit(reallocarray(old, count, size));
    memset(grown + old_count * size, 0, (count - old_count) * size);
    return grown;
}

void *alloc_copy(const void *bytes, size_t size)
{
    void *copy = or_exit(malloc(size ? size : 1));
    return size ? memcpy(copy, bytes, size) : copy;
}

void *alloc_aligned(size_t size)
{
    return memset(or_exit(aligned_alloc(size, size)), 0, size);
}
