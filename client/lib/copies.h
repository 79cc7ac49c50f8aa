/* Copies of small sends. The daemon sends and replays the copy, so the send itself can complete
 * without waiting for the receiver's acknowledgement.
 *
 * All of a job's connections share one region of blocks. Threads that post may call these without
 * a lock, except where it says otherwise. */
#pragma once

#include "client/lib/objects.h"

/* With the session's lock: asks the daemon for the region, unless that has been done. */
void copies_prepare(const struct client_device *device);
/* Copies the message, and points `extent` at the copy. False if there is no room. If it is true,
 * call copies_entrust once the send has been posted. */
bool copies_take(struct end *sender, const void *message, struct extent *extent);
/* The block stays taken until the daemon has finished that slot's send. */
void copies_entrust(struct client *client, const struct extent *extent,
                    const struct send_slot *slot);
