/* Tells the receiver of each matched send: by a header, or by a record with the message in it. The
 * home worker's. */
#pragma once

#include "daemon/engine/core/flow.h"

void headers_compose(struct flow *flow, struct packet *packet);
