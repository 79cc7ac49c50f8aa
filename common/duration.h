/* Times as people write them, such as 30s, 1.5 min or 2e-3s. Pure functions, in any locale.
 *
 * A time too long for 64 bits reads as NEVER, and so fails the caller's range check. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Only 0 may go without a unit. */
bool duration_parse(const char *text, uint64_t *nanoseconds);
/* The same, but a bare number is seconds. */
bool seconds_parse(const char *text, uint64_t *nanoseconds);
