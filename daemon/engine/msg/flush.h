/* A flush reads from the GPU's memory through each rail, behind that rail's writes. The home
 * worker's. */
#pragma once

#include "daemon/engine/msg/receiver.h"

/* False if there is no new flush in the ring. */
bool flush_poll(struct receiver *receiver);
bool flush_delivered(struct flow *flow);
void flush_rail_done(struct flow *flow, bool failed);
