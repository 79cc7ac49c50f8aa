#include "daemon/base/cache.h"

#include "proto/ring.h"

#ifdef __x86_64__
/* Older processors run this instruction as a no-op. */
__attribute__((target("cldemote"))) void cache_demote(const void *start, size_t size)
{
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_ia32_cldemote((const char *)start + at);
}
#else
void cache_demote(const void *start, size_t size)
{
    (void)start, (void)size;
}
#endif
