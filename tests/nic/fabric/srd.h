/* EFA's scalable reliable datagrams. Each request succeeds or fails by itself, in any order, and
 * leaves its queue pair working. */
#pragma once

#include "tests/nic/fabric/model.h"

/* As requester_turn. */
uint64_t srd_turn(struct qp *qp, uint64_t now, uint8_t *buffer);
/* Drops its requests with no completion. The command thread. */
void srd_abandon(struct qp *qp);
