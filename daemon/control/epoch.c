/* Builds a connection's circuit from a plan, and takes it down again. */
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

static void on_proven(struct circuit *circuit, uint64_t round_trip)
{
    struct connection *connection = circuit->owner;
    if (connection->circuit_is_stale || --connection->unproven_lanes)
        return;
    if (connection->probe)
        probe_succeeded(connection, round_trip);
    else
        trouble_note_proven(connection);
    connection_advance(connection);
}

static void on_fault(struct circuit *circuit, const struct fault *fault)
{
    struct connection *connection = circuit->owner;
    if (!connection->circuit_is_stale)
        trouble_report(connection, fault);
    connection_advance(connection);
}

/* The fabric may be only slow, and a new epoch adds to its load. So giving up early is only for a
 * connection that can move, and less so as attempts fail. */
static uint64_t patience(const struct connection *connection, bool has_worked)
{
    uint64_t stall = node_stall(connection->node);
    unsigned doublings = connection->trouble.attempts / 3;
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
static void set_patience(const struct connection *connection, struct circuit *circuit)
{
    const struct node *node = connection->node;
    uint64_t usual = patience(connection, true);
    uint64_t most = node->settings.peers.deadline - connection_last_chance(connection);
    uint64_t retries = node->nics[circuit->rails[0].nic].fabric->traits.retry_time;
    retries = node->settings.engine.stall ? 0 : retries < most ? retries : most;
    circuit->hello_patience = patience(connection, connection->has_worked);
    circuit->patience = retries > usual ? retries : usual;
    /* That wait is not repeated for a fabric that passes hellos and goes on losing writes. */
    circuit->first_write_patience = connection->trouble.after_silence ? usual : circuit->patience;
}

static unsigned slower(unsigned a, unsigned b)
{
    unsigned speed = a < b ? a : b;
    return speed ? speed : DEFAULT_SPEED_MBPS;
}

static struct circuit *build_circuit(struct connection *connection, const struct plan *plan)
{
    struct node *node = connection->node;
    struct circuit *circuit = circuit_new(plan->lane_count);
    circuit->tenant = connection->job->tenant;
    circuit->connection = connection->number;
    circuit->sends = connection->sends;
    circuit->cookie = plan->cookie;
    circuit->traffic_class = connection->traffic_class;
    circuit->shared_nic = connection->device ? connection->device->nics[0] : plan->rails[0].nic;
    circuit->rail_count = plan->rail_count;
    for (unsigned i = 0; i < plan->rail_count; i++) {
        const struct planned_rail *rail = &plan->rails[i];
        circuit->rails[i].nic = rail->nic;
        circuit->rails[i].speed_mbps =
            slower(node->nics[rail->nic].info.speed_mbps, rail->remote.speed_mbps);
        circuit->lanes[i].hellos = connection->probe ? PROBE_HELLOS : 1;
    }
    set_patience(connection, circuit);
    circuit->ring = connection->ring;
    circuit->doorway = connection->device ? &connection->device->doorway : NULL;
    circuit->counters = &connection->counters;
    circuit->delivered = plan->delivered;
    circuit->owner = connection;
    circuit->proven = on_proven;
    circuit->faulted = on_fault;
    placement_assign_lanes(node, circuit);
    return circuit;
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

    connection->circuit = build_circuit(connection, plan);
    connection->unproven_lanes = plan->rail_count;
    connection->stage = STAGE_OPEN;
    connection->calls.failed = false;
    circuit_open(connection->node->engine, connection->circuit, &connection->calls);
    return true;
}

static void connect_lanes(struct connection *connection)
{
    struct circuit *circuit = connection->circuit;
    struct plan *plan = connection->plan;
    for (unsigned i = 0; i < circuit->lane_count; i++) {
        circuit->lanes[i].remote_id = plan->details->lanes[i].id;
        circuit->lanes[i].remote_address = &plan->details->lanes[i].address;
    }
    circuit_connect(connection->node->engine, circuit, &connection->calls);
}

static bool step_up(struct connection *connection)
{
    struct plan *plan = connection->plan;
    switch (connection->stage) {
    case STAGE_OPEN:
        if (connection->calls.failed) {
            /* Waiting seldom frees a NIC's resources, but a running job has nothing to lose. */
            bool tries_again = connection->has_worked || ++connection->failed_opens < OPEN_TRIES;
            enum failure failure = tries_again ? FAILURE_NONE : FAILURE_SYSTEM;
            trouble_report(connection, &(struct fault){failure, .why = connection->calls.why});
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
        circuit_start(connection->node->engine, connection->circuit, &connection->calls);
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

static void drop_circuit(struct connection *connection)
{
    struct flow_counters *counters = &connection->counters;
    if (counters->waiting != WAITING_FOR_NOTHING)
        counters->waited[counters->waiting] += node_now(connection->node) - counters->waiting_since;
    counters->waiting = WAITING_FOR_NOTHING;
    connection->left_writes |= connection->circuit->left_writes;
    free(connection->circuit);
    plan_free(connection->plan);
    connection->circuit = NULL;
    connection->plan = NULL;
    connection->circuit_is_stale = false;
}

static void step_down(struct connection *connection)
{
    struct engine *engine = connection->node->engine;
    connection->stage = connection->stage < STAGE_HALT ? STAGE_HALT : connection->stage + 1;
    if (connection->stage == STAGE_HALT)
        circuit_halt(engine, connection->circuit, &connection->calls);
    else if (connection->stage == STAGE_CLOSE)
        circuit_close(engine, connection->circuit, &connection->calls);
    else if (connection->stage == STAGE_RELEASE)
        circuit_release(engine, connection->circuit, &connection->calls);
    else
        drop_circuit(connection);
}

bool epoch_step(struct connection *connection)
{
    if (connection->circuit_is_stale) {
        step_down(connection);
        return true;
    }
    if (connection->circuit)
        return step_up(connection);
    if (connection->next_plan)
        return begin_epoch(connection);
    if (connection->sends && !connection->ending && !connection->offered &&
        node_now(connection->node) >= connection->offer_at && peer_is_ready(connection->peer))
        handshake_offer(connection);
    return false;
}
