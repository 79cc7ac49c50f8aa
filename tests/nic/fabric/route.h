/* Where a queue pair's packets go, and whether they get there. Any thread. */
#pragma once

#include "tests/nic/fabric/model.h"

/* The port that the queue pair's address leads to, or NULL. */
struct port *route_port(const struct qp *qp);
/* Brings the requester's `peer` and `answers_return` up to date. */
void route_update(struct qp *qp);
bool route_loses(const struct port *from, const struct port *to, uint64_t now);
/* When congestion between the two ends; in the past if there is none. */
uint64_t route_held_until(const struct port *from, const struct port *to);
