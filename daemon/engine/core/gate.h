/* Holds a flow's next request in its ring while a cap or a weight says so. A job has one gate for
 * each NIC and direction, which its flows pass in turn, and flows_poll tries only the first at
 * each. The home worker's. */
#pragma once

#include "daemon/engine/core/flow.h"

static inline bool flow_is_gated(const struct flow *flow)
{
    return atomic_load_explicit(&flow->epoch->job_ctx->is_gated, memory_order_relaxed) ||
           list_is_linked(&flow->in_gate);
}

static inline struct gate *gate_of(const struct flow *flow)
{
    return &flow->worker_ctx->ep_slots[flow->epoch->shared_nic].gates[flow->epoch->sends];
}

static inline void gate_leave(struct flow *flow)
{
    list_remove(&flow->in_gate);
    if (list_is_empty(&gate_of(flow)->flows))
        list_remove(&gate_of(flow)->in_worker);
}

/* False if the flow must wait, because the gate is not open or others are ahead of it. */
static inline bool gate_pass(struct flow *flow, bool is_open)
{
    struct gate *gate = gate_of(flow);
    if (is_open && (list_is_empty(&gate->flows) || gate->flows.next == &flow->in_gate)) {
        gate_leave(flow);
        return true;
    }
    list_ensure(&gate->flows, &flow->in_gate);
    list_ensure(&flow->worker->gates, &gate->in_worker);
    return false;
}
