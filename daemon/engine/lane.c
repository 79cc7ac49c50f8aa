#include "daemon/engine/lane.h"

#include <string.h>

#include "daemon/engine/chunk.h"
#include "daemon/engine/flow.h"
#include "daemon/engine/lodger.h"
#include "daemon/engine/pieces.h"

/* Tells the home worker that a write landed on another. */
struct landing {
    struct message message;
    struct lane *lane;
    uint32_t immediate;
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
    struct circuit *circuit = lane->circuit;
    if (!take_id(&worker->lanes, lane))
        return failed(why, ERROR_LIMIT, "a worker has %d lanes, which is its limit", LANE_IDS - 1);
    struct fabric_endpoint *endpoint = port_take(worker, circuit->tenant, lane_nic(lane), why);
    if (!endpoint)
        return false;
    struct fabric_link_options options = {circuit->sends ? FABRIC_WRITER : FABRIC_TARGET,
                                          circuit->traffic_class, lane};
    lane->link = endpoint->queue->fabric->ops->link_open(endpoint, &options, &lane->address, why);
    if (!lane->link)
        port_give_back(worker, circuit->tenant, lane_nic(lane));
    return lane->link;
}

/* Goes on with the call once the fabric has done what it was just asked. */
static void after_settling(struct call *call, void (*then)(struct call *call, const char *error))
{
    struct lane *lane = call->subject;
    if (!call->worker->engine->options.fabrics[lane_nic(lane)]->traits.settles_later) {
        then(call, NULL);
        return;
    }
    lane->settling = call;
    lane->settled = then;
}

void lane_settled(struct lane *lane, const char *error)
{
    lane->settled(lane->settling, error);
}

static void finish_opening(struct call *call, const char *error)
{
    if (error)
        error_set(&call->why, ERROR_SYSTEM, "%s", error);
    call_finish(call);
}

void lane_open(struct call *call)
{
    if (open_link(call->worker, call->subject, &call->why))
        after_settling(call, finish_opening);
    else
        call_finish(call);
}

static void ping(struct worker *worker, struct lane *lane)
{
    lane->owes_ping = true;
    lane_watch(worker, lane);
    outbox_request(worker, lane, 0);
}

static void finish_connecting(struct call *call, const char *error)
{
    struct lane *lane = call->subject;
    if (error) {
        circuit_lane_fault(call->worker, lane, true, error);
    } else {
        outbox_join(lane);
        /* The receiver connects last, so it speaks first. */
        if (lane->hellos && !lane->circuit->sends)
            ping(call->worker, lane);
    }
    call_finish(call);
}

void lane_connect(struct call *call)
{
    struct lane *lane = call->subject;
    struct error why;
    if (lane->link->endpoint->queue->fabric->ops->link_connect(lane->link, lane->remote_address,
                                                               &why))
        after_settling(call, finish_connecting);
    else
        finish_connecting(call, why.text);
}

static void finish_closing(struct call *call, const char *error)
{
    struct worker *worker = call->worker;
    struct lane *lane = call->subject;
    (void)error;
    if (lane->link)
        port_give_back(worker, lane->circuit->tenant, lane_nic(lane));
    if (lane->id) {
        worker->lanes.entries[lane->id].next = worker->lanes.cooling;
        worker->lanes.cooling = lane->id;
    }
    call_finish(call);
}

void lane_close(struct call *call)
{
    struct lane *lane = call->subject;
    if (lane->id)
        call->worker->lanes.entries[lane->id].lane = NULL;
    if (!lane->link) {
        finish_closing(call, NULL);
        return;
    }
    outbox_leave(lane);
    list_remove(&lane->in_watched);
    chunks_abandon(call->worker, lane);
    lane->link->endpoint->queue->fabric->ops->link_close(lane->link, lane->circuit->needs_fence);
    after_settling(call, finish_closing);
}

static struct flow *flow_on(struct lane *lane)
{
    struct flow *flow = lane == lane->circuit->lanes ? lane->circuit->flow : NULL;
    return flow && !flow->stopped ? flow : NULL;
}

void lane_compose(struct worker *worker, struct lane *lane, struct packet *packet)
{
    struct flow *flow = flow_on(lane);
    if (flow)
        flow->ops->compose(flow, packet);
    if (lane->owes_pong && packet_add(packet, lane, RECORD_PONG, lane->received, 0, 0))
        lane->owes_pong = false;
    if (lane->owes_ping && packet_add(packet, lane, RECORD_PING, 0, 0, 0)) {
        lane->owes_ping = false;
        lane->pinged_at = worker->now;
    }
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
        circuit_lane_proven(worker, lane, worker->now - lane->pinged_at);
}

static void take_record(struct worker *worker, const struct record *record, const uint8_t *body)
{
    struct lane *lane = find_lane(worker, record->lane);
    if (!lane || lane->circuit->cookie != record->cookie)
        return;
    if (!lane->heard && lane->hellos && lane->circuit->sends)
        ping(worker, lane);
    lane->heard = true;

    if (record->type == RECORD_PING) {
        lane->owes_pong = true;
        outbox_request(worker, lane, 0);
    } else if (record->type == RECORD_PONG) {
        take_pong(worker, lane, record->number);
    } else {
        struct flow *flow = flow_on(lane);
        if (!flow)
            return;
        lane->received++;
        if (!flow->ops->take_record(flow, record, body, record->length - sizeof *record))
            circuit_fail(worker, lane->circuit, FAILURE_SYSTEM,
                         "the peer sent a record (type %u) that makes no sense", record->type);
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

static void land(struct lane *lane, uint32_t immediate)
{
    struct flow *flow = flow_on(lane->circuit->lanes);
    if (!flow)
        return;
    flow->worker->active_at = flow->worker->now;
    if (!receiver_take_landing(flow, lane->rail, immediate % (1 << IMMEDIATE_LANE_SHIFT)))
        circuit_fail(flow->worker, lane->circuit, FAILURE_SYSTEM,
                     "the peer wrote to a buffer that it was not given");
}

static void land_at_home(struct message *message)
{
    struct landing *landing = CONTAINER_OF(message, struct landing, message);
    land(landing->lane, landing->immediate);
    free(landing);
}

void lanes_take_landing(struct worker *worker, uint32_t immediate)
{
    struct lane *lane = find_lane(worker, immediate >> IMMEDIATE_LANE_SHIFT);
    if (!lane || lane->circuit->sends)
        return;
    lane->received++;
    if (immediate & IMMEDIATE_PIECE &&
        worker->engine->options.fabrics[lane_nic(lane)]->traits.cpu_bound)
        piece_demote(worker, lane->circuit->tenant, immediate % IMMEDIATE_PIECE);
    unsigned home = lane->circuit->lanes[0].worker;
    if (home == worker->index) {
        land(lane, immediate);
        return;
    }
    struct landing *landing = NEW(struct landing);
    landing->lane = lane;
    landing->immediate = immediate;
    mailbox_post(&worker->engine->workers[home]->mailbox, &landing->message, land_at_home);
}

static uint64_t patience_with(const struct lane *lane)
{
    const struct circuit *circuit = lane->circuit;
    if (lane->hellos)
        return circuit->hello_patience;
    return SHARED_GET(circuit->counters->first_write_awaited_since) ? circuit->first_write_patience
                                                                    : circuit->patience;
}

void lanes_tick(struct worker *worker)
{
    uint64_t tick = worker->engine->options.stall / TICKS_PER_STALL;
    LIST_EACH (struct lane, lane, &worker->watched_lanes, in_watched) {
        if (lane->confirmed == lane->sent && !lane->hellos && !list_is_linked(&lane->in_speakers)) {
            lane->silent_ticks = 0;
            list_remove(&lane->in_watched);
        } else if (++lane->silent_ticks * tick <= patience_with(lane)) {
            ping(worker, lane);
        } else {
            circuit_lane_fault(worker, lane, true,
                               lane->heard ? "the peer stopped answering on the fabric"
                                           : "the peer never answered on the fabric");
            list_remove(&lane->in_watched);
        }
    }
}
