/* Registrations, and the regions that they share. Any thread; each takes the cache's lock.
 *
 * A range inside a region is answered here, with no word to the daemon, but only while a
 * registration vouches for all of that region. Memory that no registration names may have been
 * replaced, and so may memory whose registration was left behind by a closed connection. */
#pragma once

#include "client/lib/objects.h"

/* NULL if memory is short. On a miss, the registration has no region. */
struct registration *cache_look_up(struct end *end, const struct memory *memory);
/* After a miss. */
void cache_add(struct registration *registration, struct client_region *region);
/* Its memory has been replaced. */
void cache_evict(struct client_region *region);
/* Ends the registration. Returns its region if that has no other, for the caller to discard. */
struct client_region *cache_release(struct registration *registration);
/* The connection that it was made on, or NULL. The session's lock keeps that open. */
struct end *cache_connection(const struct registration *registration);

/* The end is closing. Its registrations still work, but vouch for nothing. */
void cache_orphan(struct end *end);
/* Moves the owner's orphans to a list, by `in_holder`, for the caller to release. */
void cache_take_orphans(struct cache *cache, const struct owner *owner, struct list *taken);
/* Returns a region that only orphans had, and whose GPU memory has been freed; or NULL. */
struct client_region *cache_take_freed(struct cache *cache);
/* Once every end has been orphaned. */
void cache_free(struct cache *cache);
