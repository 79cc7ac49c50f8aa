/* What each user holds, against the limits. */
#pragma once

#include "daemon/node/node.h"

enum resource {
    RESOURCE_PINNED_BYTES,
    RESOURCE_REGISTRATIONS,
    RESOURCE_CONNECTIONS,
    RESOURCE_FDS,
    RESOURCE_LISTENERS,
    RESOURCES,
};

/* Takes `amount` for the user, or says what was asked, what is held and the limit. */
bool user_take(struct node *node, uid_t uid, enum resource resource, uint64_t amount,
               struct error *why);
void user_give_back(struct node *node, uid_t uid, enum resource resource, uint64_t amount);
