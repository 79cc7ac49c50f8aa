/* Probes each rail to another daemon. */
#pragma once

#include "daemon/node/local_client.h"

/* Called once, in a later turn. The result lasts only for the call. */
typedef void ping_done(void *context, Ferry__PingResult *result);

bool ping_start(struct node *node, const char *address, ping_done *done, void *context,
                struct error *why);
/* Answers the client later. */
bool ping_for_client(struct local_client *client, const char *address, struct error *why);
