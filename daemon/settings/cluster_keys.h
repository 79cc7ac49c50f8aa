/* The file that peers.key_file names: one key on each line. Plain values. */
#pragma once

#include "common/error.h"

enum {
    CLUSTER_KEYS_MAX = 4,
    CLUSTER_KEY_SIZE = 256,
};

/* In the order in which they are tried. A zeroed one stands for no file. */
struct cluster_keys {
    unsigned count;
    char keys[CLUSTER_KEYS_MAX][CLUSTER_KEY_SIZE];
    /* A line says "none": peers that have no key are dealt with too. */
    bool allows_none;
};

bool cluster_keys_read(struct cluster_keys *keys, const char *path, struct error *why);

static inline bool cluster_keys_required(const struct cluster_keys *keys)
{
    return keys->count && !keys->allows_none;
}
