/* Carrying out one peer's commands. */
#pragma once

#include "client/rma/objects.h"

void incoming_turn(struct group *group, struct peer *peer);
