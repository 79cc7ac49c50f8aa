/* What a connection waits for now, what it has waited for lately, and in all.
 *
 * "Lately" is the last WAIT_SAMPLES samples, which together span waits.window. */
#pragma once

#include "daemon/conn/connection.h"

/* How much a device's connections in one communicator have waited, taken together. They own it. */
struct joint_window {
    struct joint_wait wait;
    unsigned users, count;
    uint64_t sampled_after, last, samples[WAIT_SAMPLES];
};

/* When it gets its device and its communicator, and before it leaves them. */
void waits_join(struct connection *connection);
void waits_leave(struct connection *connection);

static inline struct joint_window *waits_joint(const struct connection *connection)
{
    return CONTAINER_OF(connection->counters.joint, struct joint_window, wait);
}

/* Including the wait that is going on, or a connection that is stuck would show none. */
uint64_t waits_total(const struct connection *connection, enum waiting kind);
/* Its totals under this daemon. */
struct peer_total waits_as_total(const struct connection *connection);

/* It has a fault that is not yet repaired, or has failed of one. */
bool waits_is_broken(const struct connection *connection);
/* The length of its outage, or else of its wait for the peer or the wire; 0 if it has neither. */
uint64_t waits_now(const struct connection *connection);
/* Its peer's going has failed a request, or was not orderly. */
bool waits_lost_its_peer(const struct connection *connection);

void waits_sample(struct connection *connection);
bool waits_has_moved_since_sample(const struct connection *connection);
struct wait_sample waits_lately(const struct connection *connection);
