/* Turns an Offer into the receiver's plan, and its Answer into the sender's. All of what a peer
 * says is checked here. */
#pragma once

#include "daemon/conn/connection.h"

/* A Rail message and what it points to. */
struct rail_message {
    Ferry__Rail rail;
    Ferry__NicKey key;
};

Ferry__Rail *rail_to_message(const struct rail *rail, struct rail_message *message);
struct rail rail_of_nic(const struct nic *nic);
/* Whether the NIC is safe for the job's memory. */
bool offer_may_use(const struct connection *connection, unsigned nic);
/* The NIC is drained, and the connection may be able to do without it. */
bool offer_shuns(const struct connection *connection, unsigned nic);
/* The NICs that this end may use, device first. `nics` gets their indices in the node. */
void offer_own_rails(const struct connection *connection, struct rail_set *set,
                     unsigned nics[NICS_MAX]);

/* NULL if there is no plan. Only with ERROR_NO_PATH may a later Offer do better. */
struct plan *offer_to_plan(const struct connection *connection, const Ferry__Offer *offer,
                           struct error *why);
/* NULL if the Answer is not valid. */
struct plan *answer_to_plan(const struct connection *connection, const Ferry__Answer *answer);
bool plan_take_lanes(struct plan *plan, Ferry__Lane *const *lanes, size_t count);
/* Whether the Offer behind a receiver's plan named this back end. */
bool offer_has_backend(const struct connection *connection, const char *backend, struct error *why);
