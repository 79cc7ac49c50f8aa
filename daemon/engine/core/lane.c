#include "daemon/engine/core/lane.h"

#include <string.h>

#include "daemon/engine/core/chunk.h"
#include "daemon/engine/core/flow.h"
#include "daemon/engine/core/job_ctx.h"
#include "daemon/engine/core/staging.h"

/* Tells the home worker that a write landed on another. */
struct remote_write {
    struct message message;
    struct lane *lane;
    uint32_t immediate, length;
};

static bool take_id(struct lane_table *table, struct lane *lane)
{
    if (table->free) {
        lane->id = table->free;
        table->free = table->entries[lane->id].next;
    } else if (table->used + 1 < LANE_IDS) {
        lane->id = ++table->used;
    } else {
        return false;
    }
    if (lane->id >= table->capacity) {
        uint32_t capacity = table->capacity ? table->capacity * 2 : 64;
        table->entries =
            alloc_grow(table->entries, table->capacity, capacity, sizeof *table->entries);
        table->capacity = capacity;
    }
    table->entries[lane->id].lane = lane;
    return true;
}

void lanes_recycle_ids(struct worker *worker)
{
    struct lane_table *table = &worker->lanes;
    while (table->cooling) {
        uint32_t id = table->cooling;
        table->cooling = table->entries[id].next;
        table->entries[id].next = table->free;
        table->free = id;
    }
}

static struct lane *find_lane(const struct worker *worker, uint32_t id)
{
    return id < worker->lanes.capacity ? worker->lanes.entries[id].lane : NULL;
}

static bool open_link(struct worker *worker, struct lane *lane, struct error *why)
{
    struct conn_epoch *epoch = lane->epoch;
    if (!take_id(&worker->lanes, lane))
        return failed(why, ERROR_LIMIT, "a worker has %d lanes, which is its limit", LANE_IDS - 1);
    struct fabric_endpoint *endpoint = ep_slot_take(worker, epoch->job_ctx, lane_nic(lane), why);
    if (!endpoint)
        return false;
    struct fabric_link_options options = {
        .role = epoch->sends ? FABRIC_WRITER : FABRIC_TARGET,
        .traffic_class = epoch->traffic_class,
        .legacy = epoch->legacy,
        .times_displaced = epoch->times_displaced,
        .with_board =
            lane == epoch->lanes && epoch_has_board(epoch, &endpoint->queue->fabric->traits),
        .context = lane};
    lane->link = endpoint->queue->fabric->ops->link_open(endpoint, &options, &lane->address, why);
    if (!lane->link)
        ep_slot_give_back(worker, epoch->job_ctx, lane_nic(lane));
    return lane->link;
}

/* Goes on with the command once the fabric has done what it was just asked. */
static void after_settling(struct worker_cmd *cmd,
                           void (*then)(struct worker_cmd *cmd, const char *error))
{
    struct lane *lane = cmd->subject;
    if (!cmd->worker->engine->options.fabrics[lane_nic(lane)]->traits.settles_later) {
        then(cmd, NULL);
        return;
    }
    lane->settling = cmd;
    lane->settled = then;
}

void lane_settled(struct lane *lane, const char *error)
{
    struct worker_cmd *cmd = lane->settling;
    assert(cmd);
    lane->settling = NULL;
    lane->settled(cmd, error);
}

static void finish_opening(struct worker_cmd *cmd, const char *error)
{
    if (error)
        error_set(&cmd->why, ERROR_NIC, "%s", error);
    cmd_finish(cmd);
}

void lane_open(struct worker_cmd *cmd)
{
    if (open_link(cmd->worker, cmd->subject, &cmd->why))
        after_settling(cmd, finish_opening);
    else
        cmd_finish(cmd);
}

static void ping(struct worker *worker, struct lane *lane)
{
    lane->owes_ping = true;
    lane_watch(worker, lane);
    coalescer_schedule(worker, lane, 0);
}

static void finish_connecting(struct worker_cmd *cmd, const char *error)
{
    struct lane *lane = cmd->subject;
    if (error) {
        lane_fault(cmd->worker, lane, true, ERROR_NO_PATH, error);
    } else {
        coalescer_join(lane);
        /* The receiver connects last, so it speaks first. */
        if (lane->hellos && !lane->epoch->sends)
            ping(cmd->worker, lane);
    }
    cmd_finish(cmd);
}

void lane_connect(struct worker_cmd *cmd)
{
    struct lane *lane = cmd->subject;
    struct error why;
    if (lane->link->endpoint->queue->fabric->ops->link_connect(lane->link, lane->remote_address,
                                                               &why))
        after_settling(cmd, finish_connecting);
    else
        finish_connecting(cmd, why.text);
}

static void finish_closing(struct worker_cmd *cmd, const char *error)
{
    struct worker *worker = cmd->worker;
    struct lane *lane = cmd->subject;
    (void)error;
    if (lane->link)
        ep_slot_give_back(worker, lane->epoch->job_ctx, lane_nic(lane));
    if (lane->id) {
        worker->lanes.entries[lane->id].next = worker->lanes.cooling;
        worker->lanes.cooling = lane->id;
    }
    cmd_finish(cmd);
}

void lane_close(struct worker_cmd *cmd)
{
    struct lane *lane = cmd->subject;
    if (lane->id)
        cmd->worker->lanes.entries[lane->id].lane = NULL;
    if (!lane->link) {
        finish_closing(cmd, NULL);
        return;
    }
    coalescer_leave(lane);
    list_remove(&lane->in_watched);
    chunks_abandon(cmd->worker, lane);
    lane->link->pushes_writes = lane->epoch->reached_gpu && lane->epoch->has_successor;
    lane->link->endpoint->queue->fabric->ops->link_close(lane->link, lane->epoch->needs_fence);
    after_settling(cmd, finish_closing);
}

static void take_pong(struct worker *worker, struct lane *lane, uint64_t received)
{
    if (received > lane->confirmed || received == lane->sent)
        lane->silent_ticks = 0;
    if (received > lane->confirmed)
        lane->confirmed = received;
    if (!lane->hellos)
        return;
    if (--lane->hellos)
        ping(worker, lane);
    else
        lane_proven(worker, lane, worker_exact_time(worker) - lane->pinged_at);
}

static void take_record(struct worker *worker, const struct record *record, const uint8_t *body)
{
    struct lane *lane = find_lane(worker, record->lane);
    if (!lane || lane->epoch->cookie != record->cookie)
        return;
    if (!lane->heard && lane->hellos && lane->epoch->sends)
        ping(worker, lane);
    lane->heard = true;

    /* A ping asks what has come, and a pong may answer a DOZING. */
    struct flow *flow = flow_on(lane);
    if (flow && flow->has_board && lane->epoch->sends && record->type <= RECORD_PONG)
        flow->ops->read_board(flow);
    if (record->type == RECORD_PING) {
        lane->owes_pong = true;
        coalescer_schedule(worker, lane, 0);
    } else if (record->type == RECORD_PONG) {
        take_pong(worker, lane, record->number);
    } else if (flow) {
        lane->received++;
        if (!flow->ops->take_record(flow, record, body, record->length - sizeof *record))
            conn_epoch_fail(worker, lane->epoch, ERROR_PEER_PROTOCOL,
                            "the peer sent a record (type %u) that makes no sense", record->type);
    } else if (record->type == RECORD_DOZING) {
        /* It can come before the receiver has started, which then finds it in this count. */
        lane->received++;
    }
}

void lanes_take_packet(struct worker *worker, const uint8_t *bytes, uint32_t length)
{
    struct record record;
    for (uint32_t at = 0; at + sizeof record <= length; at += record_padded(record.length)) {
        memcpy(&record, bytes + at, sizeof record);
        if (record.length < sizeof record || record.length > length - at)
            return;
        take_record(worker, &record, bytes + at + sizeof record);
    }
}

static void take_write(struct lane *lane, uint32_t immediate, uint32_t length)
{
    struct flow *flow = flow_on(lane->epoch->lanes);
    if (!flow)
        return;
    flow->worker->active_at = flow->worker->now;
    if (!flow->ops->take_write(flow, lane->rail, immediate % (1 << IMMEDIATE_LANE_SHIFT), length))
        conn_epoch_fail(flow->worker, lane->epoch, ERROR_PEER_PROTOCOL,
                        "the peer wrote to a buffer that it was not given");
}

static void take_write_at_home(struct message *message)
{
    struct remote_write *write = CONTAINER_OF(message, struct remote_write, message);
    take_write(write->lane, write->immediate, write->length);
    free(write);
}

void lanes_take_write(struct worker *worker, uint32_t immediate, uint32_t length)
{
    struct lane *lane = find_lane(worker, immediate >> IMMEDIATE_LANE_SHIFT);
    if (!lane || lane->epoch->sends)
        return;
    lane->received++;
    length = lane->last_length = length ?: lane->last_length;
    if (immediate & IMMEDIATE_STAGED &&
        worker->engine->options.fabrics[lane_nic(lane)]->traits.cpu_bound)
        staging_demote(worker, lane->epoch->job_ctx, immediate % IMMEDIATE_STAGED);
    unsigned home = lane->epoch->lanes[0].worker;
    if (home == worker->index) {
        take_write(lane, immediate, length);
        return;
    }
    struct remote_write *write = NEW(struct remote_write);
    write->lane = lane;
    write->immediate = immediate;
    write->length = length;
    mailbox_post(&worker->engine->workers[home]->mailbox, &write->message, take_write_at_home);
}

static uint64_t timeout_with(const struct lane *lane)
{
    const struct conn_epoch *epoch = lane->epoch;
    if (lane->hellos)
        return epoch->hello_timeout;
    bool awaits_first_write = epoch->sends && !epoch->has_landed_write &&
                              SHARED_GET(epoch->counters->write_awaited_since);
    return awaits_first_write ? epoch->first_write_timeout : epoch->timeout;
}

void lanes_tick(struct worker *worker)
{
    uint64_t tick = worker->engine->options.stall / TICKS_PER_STALL;
    LIST_EACH (struct lane, lane, &worker->watched_lanes, in_watched) {
        struct flow *flow = flow_of(lane);
        /* A fabric that has failed may never finish that flush, nor even take it. */
        if (flow && flow->flushes_last) {
            if (++flow->flush_ticks > TICKS_PER_STALL)
                flow_end_last_flush(flow);
        } else if (lane->confirmed == lane->sent && !lane->hellos &&
                   !list_is_linked(&lane->in_pending)) {
            lane->silent_ticks = 0;
            list_remove(&lane->in_watched);
        } else if (++lane->silent_ticks * tick <= timeout_with(lane)) {
            ping(worker, lane);
        } else {
            lane_fault(worker, lane, true, ERROR_NO_ANSWER,
                       lane->heard ? "the peer stopped answering on the fabric"
                                   : "the peer never answered on the fabric");
            list_remove(&lane->in_watched);
        }
    }
}
