/* Closing a connection for its job. A sender whose job was told that sends were complete stays
 * until they are delivered, or until it fails, or until they turn out to wait in a grouped receive
 * for a send that was never posted.
 * Meanwhile it touches only the job's copies. */
#pragma once

#include "daemon/conn/connection.h"

/* Its job needs it no more. The peer is told `why`, which must last as long as the job. */
void linger_and_close(struct connection *connection, const char *why);
/* Closes one that lingers, if it is time. */
void linger_check(struct connection *connection);
