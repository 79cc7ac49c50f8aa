#include "daemon/engine/conn_epoch.h"

#include "daemon/engine/core/flow.h"
#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/quiesce.h"
#include "daemon/engine/msg/receiver.h"
#include "daemon/engine/msg/sender.h"

struct conn_epoch *conn_epoch_new(unsigned lane_count)
{
    assert(lane_count > 0 && lane_count <= LANES_MAX);
    struct conn_epoch *epoch = alloc_zeroed(1, sizeof *epoch + lane_count * sizeof(struct lane));
    epoch->lane_count = lane_count;
    for (unsigned i = 0; i < lane_count; i++)
        epoch->lanes[i].epoch = epoch;
    return epoch;
}

static size_t longest_write(const struct engine *engine, const struct conn_epoch *epoch)
{
    size_t longest = SIZE_MAX;
    for (unsigned rail = 0; rail < epoch->rail_count; rail++) {
        size_t limit = engine->options.fabrics[epoch->rails[rail].nic]->traits.max_write;
        longest = limit < longest ? limit : longest;
    }
    return longest / CUT_ALIGNMENT * CUT_ALIGNMENT;
}

static void flow_start(struct worker_cmd *cmd)
{
    struct conn_epoch *epoch = cmd->subject;
    assert(!epoch->flow && cmd->worker->index == epoch->doorbell->home);
    const struct flow_ops *ops = epoch->sends ? &sender_ops : &receiver_ops;
    struct flow *flow = epoch->flow = alloc_zeroed(1, ops->size);
    flow->ops = ops;
    flow->worker = cmd->worker;
    flow->epoch = epoch;
    flow->ring = epoch->ring;
    flow->has_board = epoch_has_board(epoch, lane_traits(epoch->lanes));
    flow->longest_write = longest_write(cmd->worker->engine, epoch);
    flow->worker_ctx = worker_ctx_of(cmd->worker, epoch->job_ctx);
    list_append(&flow->worker_ctx->flows, &flow->in_worker_ctx);
    map_put(&epoch->doorbell->flows, (uintptr_t)flow->ring, flow);
    flow_heat(flow);
    ops->start(flow);
    cmd_finish(cmd);
}

static void flow_halt(struct worker_cmd *cmd)
{
    struct flow *flow = ((struct conn_epoch *)cmd->subject)->flow;
    if (!flow) {
        cmd_finish(cmd);
        return;
    }
    flow_stop(flow);
    flow->halt = cmd;
    flow->flushes_last = flow->epoch->flushes_last && flow->ops->flush_delivered(flow);
    flow_finish_halt_if_idle(flow);
}

static void flow_release(struct worker_cmd *cmd)
{
    struct conn_epoch *epoch = cmd->subject;
    struct flow *flow = epoch->flow;
    if (flow) {
        assert(flow->stopped && !flow->copies);
        flow->ops->release(flow);
        flow_wait_for(flow, WAITING_FOR_NOTHING);
        list_remove(&flow->in_worker_ctx);
        free(flow);
        epoch->flow = NULL;
        quiesces_check(cmd->worker);
    }
    cmd_finish(cmd);
}

static void submit_to_lanes(struct engine *engine, struct conn_epoch *epoch,
                            void (*handle)(struct worker_cmd *), struct completion *completion)
{
    for (unsigned i = 0; i < epoch->lane_count; i++)
        cmd_submit(engine, epoch->lanes[i].worker,
                   &(struct worker_cmd){.handle = handle, .subject = &epoch->lanes[i]}, completion);
}

static void submit_to_home(struct engine *engine, struct conn_epoch *epoch,
                           void (*handle)(struct worker_cmd *), struct completion *completion)
{
    if (epoch->ring)
        cmd_submit(engine, epoch->lanes[0].worker,
                   &(struct worker_cmd){.handle = handle, .subject = epoch}, completion);
}

void conn_epoch_open(struct engine *engine, struct conn_epoch *epoch, struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_open, completion);
}

void conn_epoch_connect(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_connect, completion);
}

void conn_epoch_start(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion)
{
    submit_to_home(engine, epoch, flow_start, completion);
}

void conn_epoch_halt(struct engine *engine, struct conn_epoch *epoch, struct completion *completion)
{
    submit_to_home(engine, epoch, flow_halt, completion);
}

void conn_epoch_close(struct engine *engine, struct conn_epoch *epoch,
                      struct completion *completion)
{
    submit_to_lanes(engine, epoch, lane_close, completion);
}

void conn_epoch_release(struct engine *engine, struct conn_epoch *epoch,
                        struct completion *completion)
{
    submit_to_home(engine, epoch, flow_release, completion);
}
