/* Turns a connection's plan into the epoch that the engine runs. */
#pragma once

#include "daemon/conn/connection.h"

/* Sets connection->epoch. The ring must be the control thread's. */
void epoch_build(struct connection *connection);
/* Gives its lanes the peer's ids and addresses, from the plan. */
void epoch_aim_lanes(struct connection *connection);
/* Frees it, once the engine has released it. */
void epoch_drop(struct connection *connection);
