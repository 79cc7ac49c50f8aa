#include "client/lib/copies.h"

#include <string.h>

#include "client/lib/regions.h"

enum {
    /* A connection goes round a few blocks, which then stay in the caches. */
    OWN_BLOCKS = 8,
    TRIES = 6,
};

/* Holds a block while one thread looks at it or fills it. */
static const struct send_slot claimed;

void copies_prepare(const struct client_device *device)
{
    struct client *client = device->client;
    if (!client->copies && client->session.latest.version >= 2)
        client->copies = region_open_for_copies(device);
}

/* A slot that has gone on to another send has finished the one before. */
static bool still_needs(const struct send_slot *slot, uint32_t region, uint64_t offset)
{
    return slot && SHARED_ACQUIRE(slot->sequence) != SHARED_ACQUIRE(slot->done) &&
           SHARED_ACQUIRE(slot->region) == region && SHARED_ACQUIRE(slot->offset) == offset;
}

static bool claim(struct client *client, uint32_t region, unsigned block)
{
    const struct send_slot *last = atomic_exchange(&client->copy_holders[block], &claimed);
    if (last == &claimed)
        return false;
    if (!still_needs(last, region, (uint64_t)block * COPY_MAX))
        return true;
    atomic_store_explicit(&client->copy_holders[block], last, memory_order_release);
    return false;
}

bool copies_take(struct end *sender, const void *message, struct extent *extent)
{
    const struct client_region *region = sender->client->copies;
    if (!region || !region->object.accepted || region->object.refused || extent->size > COPY_MAX)
        return false;
    unsigned first = (unsigned)(sender->queue.ring - sender->device->arena->rings) * OWN_BLOCKS +
                     sender->device->object.id * TRIES + sender->queue.posted % OWN_BLOCKS;
    for (unsigned i = 0; i < TRIES; i++) {
        unsigned block = (first + i * (OWN_BLOCKS + 1)) % COPY_BLOCKS;
        if (!claim(sender->client, region->object.id, block))
            continue;
        extent->region = region->object.id;
        extent->offset = (uint64_t)block * COPY_MAX;
        memcpy(region->shadow + extent->offset, message, extent->size);
        return true;
    }
    return false;
}

void copies_entrust(struct client *client, const struct extent *extent,
                    const struct send_slot *slot)
{
    atomic_store_explicit(&client->copy_holders[extent->offset / COPY_MAX], slot,
                          memory_order_release);
}
