/* What a connection does when it stops working: it tries new epochs, until the deadline. */
#pragma once

#include "daemon/conn/connection.h"

/* A fault that was seen at this end. A receiver asks its sender for a new epoch. */
void recovery_fault(struct connection *connection, const struct fault *fault);
/* A fault that the sender knows of, or will. `fault->rail` indexes the plan's. */
void recovery_retry(struct connection *connection, const struct fault *fault);
/* A new epoch for no fault, as for moving back to a repaired rail. */
void recovery_restart(struct connection *connection);
/* For a sender whose listener has no end for it yet. That wait has no deadline. */
void recovery_wait_for_accept(struct connection *connection);
/* For a connection that an earlier daemon held. */
void recovery_take_over(struct connection *connection);

void recovery_lose_nic(struct connection *connection, unsigned nic, const struct error *why);
/* Moves a running connection to other rails, if it may have any. */
void recovery_leave_drained_nics(struct connection *connection);
/* Until the next order to drain one. */
void recovery_allow_drained_nics(struct connection *connection);
void recovery_lose_channel(struct connection *connection, const struct channel_loss *loss);
/* Gives up an epoch that is on a spare which the job's memory now rules out. True if it was. */
bool recovery_leave_unsafe_nics(struct connection *connection);

/* Tells operators of a resume, a failover or a failback, if the epoch that begins to run is one. */
void recovery_note_running(struct connection *connection);
/* Fails a connection that has not worked for too long. */
void recovery_check_deadline(struct connection *connection);
/* Its deadline is running. */
bool recovery_is_pending(const struct connection *connection);
/* Fails it, and any others that its fault has held up for the whole deadline. */
void recovery_give_up(struct connection *connection, const struct error *why);
