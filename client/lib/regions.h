/* Getting memory to the daemon: as it is, through a shadow, or from the GPU. Called with the
 * session's lock. */
#pragma once

#include "client/lib/objects.h"

/* Asks the daemon to hold it. It takes `gpu`, which is NULL for host memory. */
struct client_region *region_open(const struct client_device *device, const struct memory *memory,
                                  struct gpu_export *gpu, struct error *error);
/* Closes one that has no registration, and leaves it to the session. */
void region_discard(struct client_region *region);
/* NULL if there is no room for it, which a job can do without. */
struct client_region *region_open_for_copies(const struct client_device *device);
