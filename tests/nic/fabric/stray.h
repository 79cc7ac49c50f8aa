/* Packets that are still in the network when their queue pair has gone. Any engine's thread. */
#pragma once

#include "tests/nic/fabric/model.h"

/* For a queue pair that congestion holds back: sends its next write's first packet the long way. */
void stray_send(struct qp *qp, uint64_t now);
/* Delivers those that are due at this NIC. Returns when the next is due. */
uint64_t strays_arrive(struct nic *nic, uint64_t now);
