/* Signals that have come, from when they wait for their data until they are added. */
#pragma once

#include "client/rma/objects.h"

/* It covers all that its order has had so far. False if memory ran out. */
bool signals_add(struct group *group, struct order *order, const struct command *command);
void signals_turn(struct group *group);
