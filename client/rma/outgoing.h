/* Turning operations into commands and data for one peer. */
#pragma once

#include "client/rma/objects.h"

/* False if the peer has told of the windows that it names, and they lack its ranges. */
bool outgoing_check(const struct peer *peer, const struct command *command, struct error *error);
void outgoing_turn(struct group *group, struct peer *peer);
