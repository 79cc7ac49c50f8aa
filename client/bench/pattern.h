/* Test data in which every word depends on a seed and on its place. Any thread.
 *
 * Buffers are aligned to 8 bytes. The checks return the offset of the first wrong word, or
 * PATTERN_INTACT. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PATTERN_INTACT SIZE_MAX

/* Within a stream, 256 messages in a row differ even in their first byte. */
uint64_t pattern_seed(uint64_t stream, uint64_t message);

void pattern_fill(void *buffer, size_t size, uint64_t seed);
size_t pattern_check(const void *buffer, size_t size, uint64_t seed);

/* The same for only the first word of each 64 KiB and the last word, which costs next to nothing.
 */
void pattern_stamp(void *buffer, size_t size, uint64_t seed);
size_t pattern_check_stamps(const void *buffer, size_t size, uint64_t seed);
