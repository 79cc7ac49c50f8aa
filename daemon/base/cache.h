/* Hints to the processor's caches. Any thread. */
#pragma once

#include <stddef.h>

/* Moves a range from this core's own caches to the one that cores and devices share. It changes no
 * byte, and does nothing on a processor without CLDEMOTE. */
void cache_demote(const void *start, size_t size);
