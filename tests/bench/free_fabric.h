/* A fabric that costs nothing: it moves no bytes, and every operation completes on the next poll.
 * It serves one worker, so that the engine's own cost can be measured. */
#pragma once

#include "daemon/fabric/fabric.h"

/* With `plays_receiver` there is no other end: the fabric itself acknowledges each small message.
 */
struct fabric *free_fabric(bool plays_receiver);
/* As the receiver, announces the first receive to that lane. Any thread. */
void free_fabric_announce(uint32_t lane);
