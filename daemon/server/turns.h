/* Shares the control thread's time among parties, so that none can keep another waiting, however
 * many sockets it has. The control thread's. */
#pragma once

#include <sys/types.h>

#include "common/list.h"
#include "daemon/base/map.h"

/* Each user is a party too. */
enum party {
    /* Daemons that we dialled, or that have presented a token. They speak for many users. */
    PARTY_PEERS = 1,
    PARTY_STRANGERS,
    PARTY_OPERATORS,
    PARTY_REPORTS,
    PARTY_FIRST_USER,
};

/* Embedded in its owner, which cancels it with list_remove. */
struct turn {
    struct list in_party;
    /* Does a little, and queues the turn again if there is more. */
    void (*take)(struct turn *turn);
};

/* A zeroed one is empty. */
struct turns {
    struct map parties;
    struct list rotation;
};

/* Does nothing if it is queued already. */
void turns_queue(struct turns *turns, uint64_t party, struct turn *turn);
/* Gives each party one slice of time. */
void turns_run(struct turns *turns);
/* When turns_run has something to do, or NEVER. */
uint64_t turns_due(const struct turns *turns);
/* No turn may be queued. */
void turns_free(struct turns *turns);
