/* A connection's state machine. */
#pragma once

#include "daemon/conn/connection.h"

/* For control_turn: takes every step that is possible now, and frees a connection that has closed.
 */
void connection_run(struct connection *connection);
