/* A fabric that costs nothing: it moves no bytes, and every operation completes on the next poll.
 * It serves one worker, so that the engine's own cost can be measured. */
#pragma once

#include "daemon/fabric/fabric.h"

enum {
    FREE_MESSAGE_SIZE = 64 << 10
};

/* Where the worker serves only one end of a connection, the fabric plays the other. */
enum free_role {
    PLAYS_NEITHER,
    PLAYS_RECEIVER,
    PLAYS_SENDER,
};

struct fabric *free_fabric(enum free_role played);
/* As the receiver, announces a ring of receives to that lane. Any thread. */
void free_fabric_announce(uint32_t lane);
