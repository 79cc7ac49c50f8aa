/* Builds a connection's epoch from a plan, and takes it down again. */
#include <stdlib.h>

#include "daemon/control/connection.h"
#include "daemon/control/handshake.h"
#include "daemon/control/placement.h"
#include "daemon/control/probe.h"
#include "daemon/engine/positions.h"

enum {
    /* The first round trips of a probe include connecting; the last one is reported. */
    PROBE_HELLOS = 3,
    /* A port that has just gone down refuses links before its event has come. */
    OPEN_TRIES = 4,
    DEFAULT_SPEED_MBPS = 10000,
};

static void on_proven(struct conn_epoch *epoch, uint64_t round_trip)
{
    struct connection *connection = epoch->owner;
    if (connection->abandoned || --connection->unproven_lanes)
        return;
    if (connection->probe)
        probe_succeeded(connection, round_trip);
    else
        trouble_note_proven(connection);
    connection_advance(connection);
}

static void on_fault(struct conn_epoch *epoch, const struct fault *fault)
{
    struct connection *connection = epoch->owner;
    if (!connection->abandoned)
        trouble_report(connection, fault);
    connection_advance(connection);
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

/* False until the job's regions are registered on the plan's NICs. */
static bool has_nics(struct connection *connection)
{
    struct job *job = connection->job;
    uint64_t lacking = 0;
    for (unsigned i = 0; i < connection->next_plan->rail_count; i++)
        lacking |= UINT64_C(1) << connection->next_plan->rails[i].nic & ~job->nics;
    if (!lacking)
        return true;
    if (!connection->asked_for_nics) {
        connection->asked_for_nics = true;
        job->wanted_nics |= lacking;
        job_advance(job);
    } else if (lacking & ~job->wanted_nics) {
        trouble_report(connection, &(struct fault){FAILURE_SYSTEM, -1, .why = job->nic_error});
    }
    return false;
}

static bool begin_epoch(struct connection *connection)
{
    if (!has_nics(connection) || connection_leave_unsafe_nics(connection))
        return false;
    struct plan *plan = connection->plan = connection->next_plan;
    struct flow_counters *counters = &connection->counters;
    connection->next_plan = NULL;
    if (connection->ring && connection->sends)
        counters->messages +=
            ring_settle_sends(connection->ring, plan->delivered, &counters->bytes);
    else if (connection->ring)
        plan->delivered = ring_delivered(connection->ring);

    connection->epoch = build_epoch(connection, plan);
    connection->unproven_lanes = plan->rail_count;
    connection->stage = STAGE_OPEN;
    connection->completion.failed = false;
    conn_epoch_open(connection->node->engine, connection->epoch, &connection->completion);
    return true;
}

static void connect_lanes(struct connection *connection)
{
    struct conn_epoch *epoch = connection->epoch;
    struct plan *plan = connection->plan;
    for (unsigned i = 0; i < epoch->lane_count; i++) {
        epoch->lanes[i].remote_id = plan->details->lanes[i].id;
        epoch->lanes[i].remote_address = &plan->details->lanes[i].address;
    }
    conn_epoch_connect(connection->node->engine, epoch, &connection->completion);
}

static bool step_up(struct connection *connection)
{
    struct plan *plan = connection->plan;
    switch (connection->stage) {
    case STAGE_OPEN:
        if (connection->completion.failed) {
            /* Waiting seldom frees a NIC's resources, but a running job has nothing to lose. */
            bool tries_again = connection->has_worked || ++connection->failed_opens < OPEN_TRIES;
            enum failure failure = tries_again ? FAILURE_NONE : FAILURE_SYSTEM;
            trouble_report(connection, &(struct fault){failure, .why = connection->completion.why});
            return true;
        }
        if (!connection->sends)
            handshake_answer(connection);
        break;
    case STAGE_ANSWERED:
        if (!plan->details->has_lanes)
            return false;
        connect_lanes(connection);
        break;
    case STAGE_CONNECT:
        conn_epoch_start(connection->node->engine, connection->epoch, &connection->completion);
        break;
    case STAGE_START:
        if (connection->sends)
            handshake_confirm(connection);
        free(plan->details);
        plan->details = NULL;
        break;
    default:
        return false;
    }
    connection->stage++;
    return true;
}

static void drop_epoch(struct connection *connection)
{
    struct flow_counters *counters = &connection->counters;
    if (counters->waiting != WAITING_FOR_NOTHING)
        counters->waited[counters->waiting] += node_now(connection->node) - counters->waiting_since;
    counters->waiting = WAITING_FOR_NOTHING;
    connection->left_writes |= connection->epoch->left_writes;
    free(connection->epoch);
    plan_free(connection->plan);
    connection->epoch = NULL;
    connection->plan = NULL;
    connection->abandoned = false;
}

static void step_down(struct connection *connection)
{
    struct engine *engine = connection->node->engine;
    connection->stage = connection->stage < STAGE_HALT ? STAGE_HALT : connection->stage + 1;
    if (connection->stage == STAGE_HALT)
        conn_epoch_halt(engine, connection->epoch, &connection->completion);
    else if (connection->stage == STAGE_CLOSE)
        conn_epoch_close(engine, connection->epoch, &connection->completion);
    else if (connection->stage == STAGE_RELEASE)
        conn_epoch_release(engine, connection->epoch, &connection->completion);
    else
        drop_epoch(connection);
}

bool epoch_step(struct connection *connection)
{
    if (connection->abandoned) {
        step_down(connection);
        return true;
    }
    if (connection->epoch)
        return step_up(connection);
    if (connection->next_plan)
        return begin_epoch(connection);
    if (connection->sends && !connection->teardown && !connection->offered &&
        node_now(connection->node) >= connection->offer_at && peer_is_ready(connection->peer))
        handshake_offer(connection);
    return false;
}
