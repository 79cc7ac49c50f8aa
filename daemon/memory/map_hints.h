/* Where processes' shared mappings lay when their maps were last read, for kernels that cannot look
 * one up. A hint may be stale, so it is only a guess to be checked. One thread of the helper. */
#pragma once

#include "daemon/memory/maps.h"

struct extent {
    uint64_t start, end;
};

/* Like maps_next on a fresh reader. It learns the mappings that it passes. */
bool map_hints_scan(struct maps *maps, uint64_t address, struct mapping *mapping);
/* Keeps what that scan learned. First it reads as many lines again, so that the scans for a series
 * of rising addresses take linear time in all. */
void map_hints_keep(pid_t pid, struct maps *maps);
bool map_hints_find(pid_t pid, uint64_t address, struct extent *extent);
