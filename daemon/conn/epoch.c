#include "daemon/conn/epoch.h"

#include <stdlib.h>

#include "daemon/conn/legacy.h"
#include "daemon/conn/recovery.h"
#include "daemon/engine/msg/positions.h"
#include "daemon/node/placement.h"

enum {
    /* The first round trips of a probe include connecting; the last one is reported. */
    PROBE_HELLOS = 3,
    DEFAULT_SPEED_MBPS = 10000,
};

static void on_proven(struct conn_epoch *epoch, uint64_t round_trip)
{
    struct connection *connection = epoch->owner;
    assert(connection->unproven_lanes > 0);
    connection->unproven_lanes--;
    if (connection->probe)
        connection->probe->round_trip = round_trip;
    connection_wake(connection);
}

static void on_fault(struct conn_epoch *epoch, const struct fault *fault)
{
    struct connection *connection = epoch->owner;
    if (!connection->abandoned)
        recovery_fault(connection, fault);
}

/* The fabric may be only slow, and a new epoch adds to its load. So giving up early is only for a
 * connection that can move, and less so as attempts fail. */
static uint64_t timeout(const struct connection *connection, bool has_worked)
{
    uint64_t stall = node_stall(connection->node);
    unsigned doublings = connection->recovery.attempts / 3;
    uint64_t longer = stall << (doublings < 3 ? doublings : 3);
    uint64_t most = connection->node->settings.peers.deadline / 4;
    bool can_move = !connection->device || (has_worked ? node_usable_nic_count(connection->node)
                                                       : connection->device->nic_count) > 1;
    if (most < stall)
        return stall;
    return longer < most && can_move ? longer : most;
}

/* Congestion looks just like a dead path, and moving or rebuilding would add to it. So a rail that
 * has worked gets as long as its NIC keeps trying, if that leaves time for a new epoch. */
static void set_timeout(const struct connection *connection, struct conn_epoch *epoch)
{
    const struct node *node = connection->node;
    uint64_t usual = timeout(connection, true);
    uint64_t most = node->settings.peers.deadline - connection_last_chance(connection);
    uint64_t retries = node->nics[epoch->rails[0].nic].fabric->traits.retry_time;
    retries = node->settings.engine.stall ? 0 : retries < most ? retries : most;
    epoch->hello_timeout = timeout(connection, connection->has_worked);
    epoch->timeout = retries > usual ? retries : usual;
    /* That wait is not repeated for a fabric that passes hellos and goes on losing writes. */
    epoch->first_write_timeout = connection->recovery.after_silence ? usual : epoch->timeout;
}

static unsigned slower(unsigned a, unsigned b)
{
    unsigned speed = a < b ? a : b;
    return speed ? speed : DEFAULT_SPEED_MBPS;
}

static struct conn_epoch *build_epoch(struct connection *connection, const struct plan *plan)
{
    struct node *node = connection->node;
    struct conn_epoch *epoch = conn_epoch_new(plan->lane_count);
    epoch->job_ctx = connection->job->job_ctx;
    epoch->connection = connection->number;
    epoch->sends = connection->sends;
    epoch->legacy = connection_is_legacy(connection);
    epoch->times_displaced = connection->times_displaced;
    epoch->truncates = connection->truncates;
    epoch->cookie = plan->cookie;
    epoch->traffic_class = connection->traffic_class;
    epoch->shared_nic = connection->device ? connection->device->nics[0] : plan->rails[0].nic;
    epoch->rail_count = plan->rail_count;
    for (unsigned i = 0; i < plan->rail_count; i++) {
        const struct planned_rail *rail = &plan->rails[i];
        epoch->rails[i].nic = rail->nic;
        epoch->rails[i].speed_mbps =
            slower(node->nics[rail->nic].info.speed_mbps, rail->remote.speed_mbps);
        epoch->lanes[i].hellos = connection->probe ? PROBE_HELLOS : 1;
    }
    set_timeout(connection, epoch);
    epoch->ring = connection->ring;
    epoch->doorbell = connection->device ? &connection->device->doorbell : NULL;
    epoch->counters = &connection->counters;
    epoch->delivered = plan->delivered;
    epoch->owner = connection;
    epoch->proven = on_proven;
    epoch->faulted = on_fault;
    placement_assign_lanes(node, epoch);
    return epoch;
}

void epoch_build(struct connection *connection)
{
    struct plan *plan = connection->plan;
    struct flow_counters *counters = &connection->counters;
    assert(!connection->epoch);
    if (connection->ring && connection->sends) {
        unsigned settled = ring_settle_sends(connection->ring, plan->delivered, &counters->bytes);
        counters->messages += settled;
        /* Their writes had landed; only the acknowledgement was lost. */
        if (settled)
            counters->write_awaited_since = 0;
    } else if (connection->ring) {
        plan->delivered = ring_delivered(connection->ring);
    }
    connection->epoch = build_epoch(connection, plan);
    connection->unproven_lanes = plan->rail_count;
}

void epoch_aim_lanes(struct connection *connection)
{
    struct plan_details *details = connection->plan->details;
    assert(details->has_lanes);
    for (unsigned i = 0; i < connection->epoch->lane_count; i++) {
        connection->epoch->lanes[i].remote_id = details->lanes[i].id;
        connection->epoch->lanes[i].remote_address = &details->lanes[i].address;
    }
}

void epoch_drop(struct connection *connection)
{
    assert(!connection->epoch->flow);
    connection->left_writes |= connection->epoch->left_writes;
    free(connection->epoch);
    connection->epoch = NULL;
}
