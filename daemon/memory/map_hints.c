#include "daemon/memory/map_hints.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"

enum {
    PROCESSES = 16
};

static struct hints {
    pid_t pid;
    /* In order of address. */
    struct extent *extents;
    size_t count;
} known[PROCESSES];

/* The scan that is under way. */
static struct {
    struct extent *extents;
    size_t count, capacity, lines;
    uint64_t reached;
} scan;

/* The most recently used come first, and the last makes room. */
static struct hints *hints_of(pid_t pid)
{
    size_t at = 0;
    while (at < PROCESSES - 1 && known[at].pid != pid)
        at++;
    struct hints found = known[at];
    if (found.pid != pid) {
        free(found.extents);
        found = (struct hints){.pid = pid};
    }
    memmove(known + 1, known, at * sizeof *known);
    known[0] = found;
    return known;
}

static void note(struct extent extent)
{
    if (scan.count == scan.capacity) {
        scan.capacity = 2 * scan.capacity + 64;
        scan.extents = alloc_grow(scan.extents, scan.count, scan.capacity, sizeof extent);
    }
    scan.extents[scan.count++] = extent;
}

static bool scan_one(struct maps *maps, struct mapping *mapping)
{
    if (!maps_next(maps, scan.reached, mapping))
        return false;
    scan.reached = mapping->end;
    scan.lines++;
    if (mapping->shared)
        note((struct extent){mapping->start, mapping->end});
    return true;
}

bool map_hints_scan(struct maps *maps, uint64_t address, struct mapping *mapping)
{
    scan.count = scan.lines = scan.reached = 0;
    while (scan_one(maps, mapping))
        if (mapping->end > address)
            return true;
    return false;
}

void map_hints_keep(pid_t pid, struct maps *maps)
{
    struct hints *hints = hints_of(pid);
    for (size_t more = scan.lines; more && scan_one(maps, &(struct mapping){0}); more--) {
    }
    for (size_t i = 0; i < hints->count; i++)
        if (hints->extents[i].start >= scan.reached)
            note(hints->extents[i]);
    free(hints->extents);
    hints->extents = alloc_copy(scan.extents, scan.count * sizeof *scan.extents);
    hints->count = scan.count;
}

static int compare(const void *key, const void *member)
{
    const uint64_t *address = key;
    const struct extent *extent = member;
    return (*address >= extent->end) - (*address < extent->start);
}

bool map_hints_find(pid_t pid, uint64_t address, struct extent *extent)
{
    const struct hints *hints = hints_of(pid);
    const struct extent *found =
        hints->count ? bsearch(&address, hints->extents, hints->count, sizeof *found, compare)
                     : NULL;
    if (found)
        *extent = *found;
    return found;
}
