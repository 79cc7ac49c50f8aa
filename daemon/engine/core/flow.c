#include "daemon/engine/core/flow.h"

#include <inttypes.h>

#define COOLS_AFTER (200 * MICROSECOND)
/* Dozing costs three packets. */
#define DOZES_AFTER (2 * MILLISECOND)

enum {
    /* Below this, a second lane costs more than it saves. */
    SMALLEST_STRIPE = 64 << 10,
    /* Each stripe also costs a copy at each end, and a grant. */
    SMALLEST_STAGED_STRIPE = 256 << 10,
    STAGED_STRIPES_WANTED = 2,
    PASSES_PER_TURN = 64,
};

void flow_heat(struct flow *flow)
{
    flow->posted_at = flow->worker->now;
    SHARED_SET(flow->ring->wants_doorbell, 0);
    list_ensure(&flow->worker->hot_flows, &flow->in_hot);
}

static bool poll_ring(struct flow *flow)
{
    struct worker *worker = flow->worker;
    bool posted = flow->ops->poll(flow);
    bool noticed = flow->awaits_notice && !flow->stopped && flow->ops->read_board(flow);
    if (posted)
        worker->posted_at = worker->now;
    if (posted || noticed)
        flow->posted_at = worker->active_at = worker->now;
    return posted || noticed;
}

static bool cool(struct flow *flow)
{
    SHARED_SET(flow->ring->wants_doorbell, 1);
    doorbell_barrier();
    if (poll_ring(flow))
        return false;
    list_remove(&flow->in_hot);
    if (flow->awaits_notice && !flow->stopped)
        flow->ops->doze(flow);
    return true;
}

/* A flow that stays starved goes to the back of the list, where it must not be met again. */
static void feed_starved(struct worker *worker)
{
    const struct list *last = worker->starved_flows.previous;
    LIST_EACH (struct flow, flow, &worker->starved_flows, in_starved) {
        flow->ops->feed(flow);
        if (&flow->in_starved == last)
            return;
    }
}

/* A gate that lets a flow through goes to the back, so that jobs under one cap take turns. */
static void try_gates(struct worker *worker)
{
    struct list untried = {0}, passed = {0};
    while (!list_is_empty(&worker->gates))
        list_append(&untried, list_pop(&worker->gates));
    while (!list_is_empty(&untried)) {
        struct gate *gate = LIST_POP(&untried, struct gate, in_worker);
        list_append(&worker->gates, &gate->in_worker);
        for (unsigned i = 0; i < PASSES_PER_TURN && !list_is_empty(&gate->flows); i++) {
            struct flow *flow = LIST_FIRST(&gate->flows, struct flow, in_gate);
            if (!poll_ring(flow))
                break;
            if (!flow->stopped)
                flow_heat(flow);
            list_remove(&gate->in_worker);
            if (!list_is_empty(&gate->flows))
                list_append(&passed, &gate->in_worker);
        }
    }
    while (!list_is_empty(&passed))
        list_append(&worker->gates, list_pop(&passed));
}

void flows_poll(struct worker *worker)
{
    if (!list_is_empty(&worker->gates))
        try_gates(worker);
    LIST_EACH (struct flow, flow, &worker->hot_flows, in_hot)
        if (!poll_ring(flow) && !flow->stopped &&
            worker->now - flow->posted_at > (flow->awaits_notice ? DOZES_AFTER : COOLS_AFTER))
            cool(flow);
    feed_starved(worker);
}

bool flows_cool(struct worker *worker)
{
    bool quiet = true;
    LIST_EACH (struct flow, flow, &worker->hot_flows, in_hot)
        quiet &= cool(flow);
    return quiet;
}

struct mr_ref *flow_take_ref(struct flow *flow, uint32_t region, uint64_t offset, uint64_t size)
{
    struct mr_ref *ref =
        region == STAGING_REGION_ID ? NULL : map_get(&flow->worker_ctx->mr_refs, region);
    if (!ref) {
        flow_fail(flow, ERROR_BAD_BUFFER, "a request names memory that is not registered");
        return NULL;
    }
    if (offset > ref->region->length || size > ref->region->length - offset) {
        flow_fail(flow, ERROR_BAD_BUFFER,
                  "a request for %" PRIu64 " bytes at offset %" PRIu64
                  " does not fit its registration of %" PRIu64 " bytes",
                  size, offset, ref->region->length);
        return NULL;
    }
    const struct mr_ref *on_nics = region_is_on_nics(ref->region)
                                       ? ref
                                       : map_get(&flow->worker_ctx->mr_refs, STAGING_REGION_ID);
    for (unsigned rail = 0; rail < flow->epoch->rail_count; rail++) {
        if (!on_nics || !on_nics->mrs[flow->epoch->rails[rail].nic]) {
            flow_fail(flow, ERROR_REGISTRATION,
                      "a buffer could not be registered with the NIC in use");
            return NULL;
        }
    }
    ref->users++;
    return ref;
}

uint32_t flow_chunk_length(const struct flow *flow, uint32_t size, uint32_t longest, bool staged)
{
    uint32_t stripe = staged ? SMALLEST_STAGED_STRIPE : SMALLEST_STRIPE;
    if (size <= longest && size <= stripe)
        return longest;
    uint32_t lanes = flow->epoch->lane_count - flow->epoch->first_bulk_lane;
    if (staged && lanes > STAGED_STRIPES_WANTED)
        lanes = STAGED_STRIPES_WANTED;
    uint32_t needed = (size - 1) / longest + 1;
    uint32_t wanted = size / stripe < lanes ? size / stripe : lanes;
    uint32_t count = needed > wanted ? needed : wanted;
    return ((size - 1) / count / CUT_ALIGNMENT + 1) * CUT_ALIGNMENT;
}

uint32_t flow_grant_length(const struct flow *flow, uint32_t size, uint32_t offset)
{
    /* A grant is filled by one write. */
    size_t longest =
        flow->longest_write < STAGING_BUFFER_SIZE ? flow->longest_write : STAGING_BUFFER_SIZE;
    uint32_t length = flow_chunk_length(flow, size, (uint32_t)longest, true);
    return size - offset < length ? size - offset : length;
}

void flow_schedule_tx(struct flow *flow, uint64_t delay)
{
    lane_watch(flow->worker, flow->epoch->lanes);
    coalescer_schedule(flow->worker, flow->epoch->lanes, delay);
}

void flow_copy(struct flow *flow, struct gpu_copy *copy, const struct mr_ref *ref, uint64_t offset)
{
    copy->gpu = ref->region->gpu;
    copy->gpu_address = ref->region->gpu_address + offset;
    copy->reply_to = &flow->worker->mailbox;
    flow->copies++;
    copier_submit(flow->worker->engine->options.copier, copy);
}

bool flow_copied(struct flow *flow, const struct gpu_copy *copy)
{
    flow->worker->active_at = flow->worker->now;
    if (copy->result != CUDA_OK)
        flow_fail(flow, ERROR_GPU, "a copy %s the GPU failed: %s", copy->to_gpu ? "to" : "from",
                  cuda_error_name(copy->result));
    assert(flow->copies > 0);
    flow->copies--;
    flow_finish_halt_if_idle(flow);
    return !flow->stopped;
}
