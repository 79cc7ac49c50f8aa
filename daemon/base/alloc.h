/* Allocation for the daemon's own bookkeeping. Any thread.
 *
 * These exit when memory runs out: jobs outlive a restart, but not a half-applied change.
 * Sizes that a client chooses are checked against its limits before they get here. */
#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define NEW(type) ((type *)alloc_zeroed(1, sizeof(type)))

__attribute__((returns_nonnull)) void *alloc_zeroed(size_t count, size_t size);
/* Bytes past old_count are zero. */
__attribute__((returns_nonnull)) void *alloc_grow(void *old, size_t old_count, size_t count,
                                                  size_t size);
__attribute__((returns_nonnull)) void *alloc_copy(const void *bytes, size_t size);
/* Zeroed, and aligned to its size. */
void *alloc_aligned(size_t size);
