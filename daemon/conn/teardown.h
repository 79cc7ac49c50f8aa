/* How a connection ends, once its last epoch has gone: its ring says why, and the peer is told. It
 * stays, with no job, until the peer has heard, because only it knows what was delivered. */
#pragma once

#include "daemon/conn/connection.h"

/* Finishes what was delivered, and fails the rest. Nothing touches the job's memory any more. */
void teardown_settle(struct connection *connection);
/* Tells the peer and lets go of the job, as far as it can now. True once both are done. */
bool teardown_advance(struct connection *connection);
/* Has the job remember whose going failed it. The plugin may see that failure at any later time. */
void teardown_note_departure(struct connection *connection);
/* The same for all that a job has. */
void teardown_note_departures(struct job *job);
