/* The sending half of a reliable connection: order, timers and retries. The queue pair's engine. */
#pragma once

#include "tests/nic/fabric/model.h"

/* Does a fair share of the queue pair's work, in a buffer of STEP_BYTES. Returns when it has more
 * to do, or 0 if it is idle. */
uint64_t requester_turn(struct qp *qp, uint64_t now, uint8_t *buffer);

void count_request(struct nic *nic, const struct work_request *request);
bool is_write(const struct work_request *request);
bool is_hollow(const struct nic *nic, const struct work_request *request);
