/* A hash table from non-zero numbers to pointers. A zeroed one is empty. One thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map {
    struct map_entry {
        uint64_t key;
        void *value;
    } * entries;
    size_t capacity, count;
};

/* Clients choose keys, so the daemon seeds the hash before any map is used. */
void map_seed(uint64_t seed);
void *map_get(const struct map *map, uint64_t key);
/* The key must be absent. */
void map_put(struct map *map, uint64_t key, void *value);
/* An empty map holds no memory. */
void map_remove(struct map *map, uint64_t key);
