/* An operator's orders to drain the node or one of its NICs. Each answers the client. */
#pragma once

#include "daemon/node/local_client.h"

void drain_node(struct local_client *client, const Ferry__Drain *request);
void drain_nic(struct local_client *client, const Ferry__DrainNic *request);
