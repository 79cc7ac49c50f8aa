/* Registrations. A range inside a live region is answered here, with no word to the daemon. A
 * region goes with its last registration, so none outlives the memory behind it. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/state.h"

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

static struct region *find(const struct cache *cache, const struct memory *memory)
{
    uintptr_t start = (uintptr_t)memory->address, end = start + memory->size;
    for (size_t at = entries_up_to(cache, start); at && cache->entries[at - 1].reach >= end; at--) {
        struct region *region = cache->entries[at - 1].region;
        if (region->end >= end && (region->gpu != NULL) == memory->on_gpu)
            return region;
    }
    return NULL;
}

static void update_reach(struct cache *cache, size_t from)
{
    uintptr_t reach = from ? cache->entries[from - 1].reach : 0;
    for (struct cache_entry *entry = cache->entries + from; from < cache->count; from++, entry++)
        entry->reach = reach = entry->region->end > reach ? entry->region->end : reach;
}

/* A region that finds no room is simply not shared. */
static void insert(struct cache *cache, struct region *region)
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
    cache->entries[at] = (struct cache_entry){.start = region->start, .region = region};
    update_reach(cache, at);
}

static void erase(struct cache *cache, const struct region *region)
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

static void put_spare(struct cache *cache, struct registration *registration)
{
    registration->next_spare = cache->spare;
    cache->spare = registration;
}

static struct registration *look_up(struct end *end, const struct memory *memory)
{
    struct client *client = end->device->client;
    struct cache *cache = &client->cache;
    pthread_mutex_lock(&cache->lock);
    struct registration *registration = cache->spare;
    if (registration)
        cache->spare = registration->next_spare;
    else
        registration = calloc(1, sizeof *registration);
    if (registration) {
        registration->client = client;
        registration->region = memory->size ? find(cache, memory) : NULL;
    }
    if (registration && registration->region) {
        struct arena *arena = end->device->arena;
        registration->region->users++;
        SHARED_SET(arena->cache_hits, SHARED_GET(arena->cache_hits) + 1);
    }
    pthread_mutex_unlock(&cache->lock);
    return registration;
}

static bool register_anew(struct end *end, const struct memory *memory,
                          struct registration *registration, struct error *error)
{
    struct client *client = registration->client;
    struct region *region = region_open(end->device, memory, error);
    pthread_mutex_lock(&client->cache.lock);
    registration->region = region;
    if (region) {
        region->users = 1;
        insert(&client->cache, region);
    } else {
        put_spare(&client->cache, registration);
    }
    pthread_mutex_unlock(&client->cache.lock);
    return region;
}

bool client_register(struct end *end, const struct memory *memory,
                     struct registration **registration, struct error *error)
{
    uintptr_t last;
    *registration = NULL;
    if ((memory->size && !memory->address) ||
        __builtin_add_overflow((uintptr_t)memory->address, memory->size, &last))
        return failed(error, ERROR_USAGE, "cannot register %zu bytes at %p", memory->size,
                      memory->address);
    if (memory->on_gpu && end->device->info.gpu_way == FERRY__GPU_WAY__GPU_WAY_NONE)
        return failed(error, ERROR_USAGE,
                      "NIC %s does not take GPU memory; `ferryctl doctor` says why",
                      end->device->info.name);

    struct registration *made = look_up(end, memory);
    if (!made)
        return out_of_memory(error);
    if (memory->size && !made->region && !register_anew(end, memory, made, error))
        return false;
    *registration = made;
    return true;
}

static struct end *find_user(struct session *session, const struct registration *registration)
{
    LIST_EACH (struct object, object, &session->objects[OBJECT_END], in_kind) {
        struct end *end = CONTAINER_OF(object, struct end, object);
        if (requests_release(end, registration))
            return end;
    }
    return NULL;
}

/* NCCL has no way to cancel a request: after an abort it just deregisters. */
static bool abort_users(struct registration *registration, struct error *error)
{
    struct session *session = registration->client->session;
    bool confirmed = true;
    pthread_mutex_lock(&session->lock);
    for (struct end *end; registration->pending && (end = find_user(session, registration));) {
        confirmed &= end_shut(end, "a buffer was deregistered while a request used it", error);
        requests_release(end, NULL);
    }
    pthread_mutex_unlock(&session->lock);
    return confirmed;
}

bool client_deregister(struct registration *registration, struct error *error)
{
    struct cache *cache = &registration->client->cache;
    struct region *region = registration->region;
    bool confirmed = !registration->pending || abort_users(registration, error);

    pthread_mutex_lock(&cache->lock);
    bool was_last = region && --region->users == 0;
    if (was_last)
        erase(cache, region);
    put_spare(cache, registration);
    pthread_mutex_unlock(&cache->lock);
    return (!was_last || region_close(region, error)) && confirmed;
}
