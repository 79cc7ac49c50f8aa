/* How peer protocol 1 differs from records.h. Every write has a HEADER, no record has flags, there
 * is no board and no DOZING, and packets are never long. */
#pragma once

#include <stdint.h>

enum {
    V1_INLINE_MAX = 4096,
    /* The immediate data has no flags for a buffer, and more of the receive's number instead. */
    V1_IMMEDIATE_RECEIVES = 1 << 10,
};
