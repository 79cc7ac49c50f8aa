#include "daemon/base/map.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/base/alloc.h"

static uint64_t hash_seed;

void map_seed(uint64_t seed)
{
    hash_seed = seed;
}

static size_t ideal_slot(const struct map *map, uint64_t key)
{
    __uint128_t product = (__uint128_t)(key ^ hash_seed) * UINT64_C(0x9e3779b97f4a7c15);
    return (size_t)((uint64_t)(product >> 64) ^ (uint64_t)(product >> 24)) & (map->capacity - 1);
}

/* The key's slot, or the free one where it would go. */
static size_t find(const struct map *map, uint64_t key)
{
    size_t slot = ideal_slot(map, key);
    while (map->entries[slot].key && map->entries[slot].key != key)
        slot = (slot + 1) & (map->capacity - 1);
    return slot;
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? map->entries[find(map, key)].value : NULL;
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? old.capacity * 2 : 16;
    map->entries = alloc_zeroed(map->capacity, sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            map->entries[find(map, old.entries[i].key)] = old.entries[i];
    free(old.entries);
}

void map_put(struct map *map, uint64_t key, void *value)
{
    assert(key && !map_get(map, key));
    if (++map->count * 2 > map->capacity)
        grow(map);
    map->entries[find(map, key)] = (struct map_entry){key, value};
}

void map_remove(struct map *map, uint64_t key)
{
    if (!map_get(map, key))
        return;
    size_t mask = map->capacity - 1, hole = find(map, key);
    /* Close the gap, or a search would stop at it short of the entries behind. */
    for (size_t next = (hole + 1) & mask; map->entries[next].key; next = (next + 1) & mask) {
        size_t distance = (next - ideal_slot(map, map->entries[next].key)) & mask;
        if (distance >= ((next - hole) & mask)) {
            map->entries[hole] = map->entries[next];
            hole = next;
        }
    }
    map->entries[hole] = (struct map_entry){0};
    if (--map->count == 0) {
        free(map->entries);
        *map = (struct map){0};
    }
}
