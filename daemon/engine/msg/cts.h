/* What a receiver tells its sender: acknowledgements, a clear-to-send (CTS) for each receive, and
 * grants. The home worker's. */
#pragma once

#include "daemon/engine/core/flow.h"

void cts_compose(struct flow *flow, struct packet *packet);
