/* Pairs sends with receives: the Nth send with a tag goes to the Nth buffer with that tag,
 * whichever of them comes first. The home worker's. */
#pragma once

#include <string.h>

#include "daemon/engine/msg/sender.h"

/* Makes the receive's group if there is none. */
static inline struct group *match_group(struct sender *sender, uint64_t receive)
{
    struct group **slot = sender_group(sender, receive);
    if (!*slot) {
        *slot = pool_take(&sender->flow.worker->groups, sizeof **slot);
        memset(*slot, 0, offsetof(struct group, targets));
    }
    return *slot;
}

/* For a send that has just been added to `unmatched`. */
void match_new_send(struct sender *sender, struct outgoing *send);
/* Takes up the groups whose CTS has come, in order. */
void match_cts(struct sender *sender);
