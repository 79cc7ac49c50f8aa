/* Brings messages to staged GPU memory. Staging buffers are granted only to messages whose header
 * has come: were they tied to posted receives, idle connections could hold them all. The home
 * worker's. */
#pragma once

#include "daemon/engine/msg/receiver.h"

/* An inline message needs no grant. `bytes` stay the caller's. */
void grants_take_inline(struct receiver *receiver, struct incoming *buffer, const void *bytes);
void grants_compose(struct receiver *receiver, struct packet *packet);
/* False if that staging buffer was not granted. */
bool grants_take_write(struct receiver *receiver, unsigned rail, unsigned staging_buffer);
void grants_release(struct receiver *receiver);
