/* Takes an operator's orders to other daemons, and brings back their results. The node owns each.
 */
#pragma once

#include "daemon/node/local_client.h"
#include "daemon/peer/peer.h"

/* The client is answered now or later. */
void errand_start(struct local_client *client, const Ferry__Errand *request);
void errand_take_result(struct peer *peer, const Ferry__Result *result);
/* Call it before the client is closed. */
void errands_forget_client(struct local_client *client);
/* For each turn. Returns when it is next due. */
uint64_t errands_run(struct node *node);
