/* Tells the control thread how an epoch fares. Any worker that has a part of it. */
#pragma once

#include "daemon/engine/core/worker.h"

/* For what no new epoch can cure. On the home worker it also stops the flow. */
__attribute__((format(printf, 4, 5))) void conn_epoch_fail(struct worker *worker,
                                                           struct conn_epoch *epoch,
                                                           enum error_code code, const char *format,
                                                           ...);
void lane_fault(struct worker *worker, struct lane *lane, bool suspect, enum error_code code,
                const char *why);
void lane_proven(struct worker *worker, struct lane *lane, uint64_t round_trip);

/* The home worker. The flow touches neither the ring nor the lanes again. */
void flow_stop(struct flow *flow);

#define flow_fail(flow, ...) conn_epoch_fail((flow)->worker, (flow)->epoch, __VA_ARGS__)
