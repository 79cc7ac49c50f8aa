#include "client/lib/cache.h"

#include <stdlib.h>
#include <string.h>

/* The number of entries that start at or before `address`. */
static size_t entries_up_to(const struct cache *cache, uintptr_t address)
{
    size_t low = 0, high = cache->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (cache->entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct client_region *find(const struct cache *cache, uintptr_t start, uintptr_t end,
                                  bool on_gpu)
{
    for (size_t at = entries_up_to(cache, start); at && cache->entries[at - 1].reach >= end; at--) {
        struct client_region *region = cache->entries[at - 1].region;
        if (region->end >= end && (region->gpu != NULL) == on_gpu && !region->object.refused)
            return region;
    }
    return NULL;
}

static void update_reach(struct cache *cache, size_t from)
{
    uintptr_t reach = from ? cache->entries[from - 1].reach : 0;
    for (struct cache_entry *entry = cache->entries + from; from < cache->count; from++, entry++) {
        reach = entry->end > reach ? entry->end : reach;
        if (entry->reach == reach)
            return;
        entry->reach = reach;
    }
}

/* A region that finds no room is simply not shared. */
static void insert(struct cache *cache, struct client_region *region)
{
    if (cache->count == cache->capacity) {
        size_t capacity = cache->capacity ? cache->capacity * 2 : 64;
        void *grown = reallocarray(cache->entries, capacity, sizeof *cache->entries);
        if (!grown)
            return;
        cache->entries = grown;
        cache->capacity = capacity;
    }
    size_t at = entries_up_to(cache, region->start);
    memmove(cache->entries + at + 1, cache->entries + at,
            (cache->count++ - at) * sizeof *cache->entries);
    cache->entries[at] =
        (struct cache_entry){.start = region->start, .end = region->end, .region = region};
    update_reach(cache, at);
}

static void erase(struct cache *cache, const struct client_region *region)
{
    size_t at = entries_up_to(cache, region->start);
    while (at && cache->entries[at - 1].region != region)
        at--;
    if (!at--)
        return;
    memmove(cache->entries + at, cache->entries + at + 1,
            (--cache->count - at) * sizeof *cache->entries);
    update_reach(cache, at);
}

static void tie(struct registration *registration, struct client_region *region)
{
    registration->region = region;
    registration->vouches = registration->made_on && registration->start == region->start &&
                            registration->end == region->end;
    region->vouchers += registration->vouches;
    list_append(&region->registrations, &registration->in_region);
}

static void stop_vouching(struct cache *cache, struct registration *registration)
{
    if (registration->vouches && --registration->region->vouchers == 0)
        erase(cache, registration->region);
    registration->vouches = false;
}

/* Returns its region, if that has no other registration. */
static struct client_region *untie(struct cache *cache, struct registration *registration)
{
    struct client_region *region = registration->region;
    stop_vouching(cache, registration);
    list_remove(&registration->in_region);
    registration->region = NULL;
    return region && list_is_empty(&region->registrations) ? region : NULL;
}

struct registration *cache_look_up(struct end *end, const struct memory *memory)
{
    struct cache *cache = &end->client->cache;
    pthread_mutex_lock(&cache->lock);
    struct registration *registration =
        list_is_empty(&cache->spares) ? malloc(sizeof *registration)
                                      : LIST_POP(&cache->spares, struct registration, in_holder);
    if (registration) {
        uintptr_t start = (uintptr_t)memory->address, stop = start + memory->size;
        struct client_region *region =
            memory->size ? find(cache, start, stop, memory->on_gpu) : NULL;
        *registration = (struct registration){.client = end->client,
                                              .start = start,
                                              .end = stop,
                                              .made_on = end,
                                              .owner = end->owner};
        list_append(&end->registrations, &registration->in_holder);
        if (region)
            tie(registration, region);
    }
    pthread_mutex_unlock(&cache->lock);
    return registration;
}

void cache_add(struct registration *registration, struct client_region *region)
{
    struct cache *cache = &registration->client->cache;
    pthread_mutex_lock(&cache->lock);
    tie(registration, region);
    if (region->vouchers && (!region->gpu || gpu_export_has_identity(region->gpu)))
        insert(cache, region);
    pthread_mutex_unlock(&cache->lock);
}

void cache_evict(struct client_region *region)
{
    struct cache *cache = &region->client->cache;
    pthread_mutex_lock(&cache->lock);
    erase(cache, region);
    pthread_mutex_unlock(&cache->lock);
}

static struct client_region *release(struct cache *cache, struct registration *registration)
{
    list_remove(&registration->in_holder);
    list_prepend(&cache->spares, &registration->in_holder);
    return untie(cache, registration);
}

struct client_region *cache_release(struct registration *registration)
{
    struct cache *cache = &registration->client->cache;
    pthread_mutex_lock(&cache->lock);
    struct client_region *unused = release(cache, registration);
    pthread_mutex_unlock(&cache->lock);
    return unused;
}

struct end *cache_connection(const struct registration *registration)
{
    struct cache *cache = &registration->client->cache;
    pthread_mutex_lock(&cache->lock);
    struct end *end = registration->made_on;
    pthread_mutex_unlock(&cache->lock);
    return end;
}

void cache_orphan(struct end *end)
{
    struct cache *cache = &end->client->cache;
    pthread_mutex_lock(&cache->lock);
    LIST_EACH (struct registration, registration, &end->registrations, in_holder) {
        stop_vouching(cache, registration);
        registration->made_on = NULL;
        list_remove(&registration->in_holder);
        list_append(&cache->orphans, &registration->in_holder);
    }
    pthread_mutex_unlock(&cache->lock);
}

void cache_take_orphans(struct cache *cache, const struct owner *owner, struct list *taken)
{
    pthread_mutex_lock(&cache->lock);
    LIST_EACH (struct registration, registration, &cache->orphans, in_holder) {
        if (registration->owner == owner) {
            list_remove(&registration->in_holder);
            list_append(taken, &registration->in_holder);
        }
    }
    pthread_mutex_unlock(&cache->lock);
}

static bool has_lost_its_memory(const struct registration *registration)
{
    const struct gpu_export *gpu = registration->region ? registration->region->gpu : NULL;
    return gpu && !registration->pending && gpu_export_has_identity(gpu) &&
           !gpu_export_is_current(gpu, registration->start, registration->end);
}

struct client_region *cache_take_freed(struct cache *cache)
{
    struct client_region *unused = NULL;
    pthread_mutex_lock(&cache->lock);
    LIST_EACH (struct registration, registration, &cache->orphans, in_holder)
        if (has_lost_its_memory(registration) && (unused = untie(cache, registration)))
            break;
    pthread_mutex_unlock(&cache->lock);
    return unused;
}

void cache_free(struct cache *cache)
{
    while (!list_is_empty(&cache->orphans))
        free(LIST_POP(&cache->orphans, struct registration, in_holder));
    while (!list_is_empty(&cache->spares))
        free(LIST_POP(&cache->spares, struct registration, in_holder));
    free(cache->entries);
}
