/* Copying into a buffer that a GPU may be polling. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Stores aligned 8-byte words whole and in ascending order, as LL and LL128 need. */
static inline void ordered_copy(void *to, const void *from, size_t size)
{
    uint8_t *target = to;
    const uint8_t *source = from;
    for (; size && (uintptr_t)target % 8; size--)
        __atomic_store_n(target++, *source++, __ATOMIC_RELEASE);
    for (; size >= 8; size -= 8, target += 8, source += 8) {
        uint64_t word;
        memcpy(&word, source, 8);
        __atomic_store_n((uint64_t *)(void *)target, word, __ATOMIC_RELEASE);
    }
    for (; size; size--)
        __atomic_store_n(target++, *source++, __ATOMIC_RELEASE);
}
