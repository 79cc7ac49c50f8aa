/* Counts, sizes and rates as people write them. Pure functions.
 *
 * A quantity too large for 64 bits reads as UINT64_MAX, and so fails the caller's range check. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Decimal, or hexadecimal after 0x. */
bool count_parse(const char *text, uint64_t *count);
/* 4G, 4GB and 4 GiB are all 4 << 30. A bare number is bytes. */
bool size_parse(const char *text, uint64_t *bytes);
/* In bits a second: 10Gbit, 10 Gb/s and 10Gbps are all 10^10. It needs a unit, and one with a
 * capital B and no "it" is refused, since that may mean bytes. */
bool rate_parse(const char *text, uint64_t *bits);
