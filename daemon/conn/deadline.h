/* How long a connection has been out of order, on its job's clock. */
#pragma once

#include "daemon/conn/connection.h"

/* With HEARTBEAT_PERIOD, this must stay under a second. */
#define DEADLINE_GRACE (400 * MILLISECOND)

enum deadline_state {
    DEADLINE_RUNNING,
    /* A short time more, so that a fault which ended just before the deadline is survived. */
    DEADLINE_IN_GRACE,
    DEADLINE_PASSED,
};

uint64_t deadline_length(const struct connection *connection);

/* The trouble began `age` ago, unless it is known to have begun earlier. */
void deadline_start(struct connection *connection, uint64_t age);
/* Also notes in the ring how much is used up, for a successor. */
enum deadline_state deadline_check(struct connection *connection);
/* Goes on from that note, or clears it. */
void deadline_resume(struct connection *connection);
void deadline_forget(struct connection *connection);
