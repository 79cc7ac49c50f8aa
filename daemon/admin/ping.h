/* Serves `ferryctl ping`. */
#pragma once

#include "daemon/node/local_client.h"

/* Probes from every NIC, and replies to the client when all are done. */
bool ping_start(struct local_client *client, const char *address, struct error *why);
