/* Each state has one function, which runs once the engine has done what was last asked of it. It
 * begins the next thing and returns the next state, or returns its own to wait. */
#include "daemon/conn/machine.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/conn/epoch.h"
#include "daemon/conn/legacy.h"
#include "daemon/conn/linger.h"
#include "daemon/conn/offer.h"
#include "daemon/conn/outbound.h"
#include "daemon/conn/recovery.h"
#include "daemon/conn/teardown.h"

enum {
    /* A port that has just gone down refuses links before its event has come. */
    OPEN_TRIES = 4
};

static struct engine *engine_of(const struct connection *connection)
{
    return connection->node->engine;
}

static enum conn_state take_plan(struct connection *connection)
{
    connection->plan = connection->next_plan;
    connection->latest_nic = &connection->node->nics[connection->plan->rails[0].nic];
    connection->next_plan = NULL;
    connection->asked_for_nics = false;
    return CONN_PLANNED;
}

static enum conn_state idle(struct connection *connection)
{
    if (connection->teardown) {
        if (connection->left_writes)
            engine_quiesce_connection(engine_of(connection), connection->job->job_ctx,
                                      connection->number, &connection->completion);
        return CONN_QUIESCING;
    }
    if (connection->next_plan)
        return take_plan(connection);
    if (!connection->sends || node_now(connection->node) < connection->offer_at)
        return CONN_IDLE;
    peer_dial_if_due(connection->peer);
    if (!peer_is_ready(connection->peer))
        return CONN_IDLE;
    connection->peer_version = connection->peer->version;
    const char *backend = legacy_backend(connection);
    if (!backend)
        return CONN_IDLE;
    outbound_offer(connection, backend);
    return CONN_OFFERED;
}

static enum conn_state offered(struct connection *connection)
{
    return connection->next_plan ? take_plan(connection) : CONN_OFFERED;
}

/* False until the job's regions are registered on the plan's NICs. */
static bool has_nics(struct connection *connection)
{
    struct job *job = connection->job;
    uint64_t lacking = 0;
    for (unsigned i = 0; i < connection->plan->rail_count; i++)
        lacking |= UINT64_C(1) << connection->plan->rails[i].nic & ~job->nics;
    if (!lacking)
        return true;
    if (!connection->asked_for_nics) {
        connection->asked_for_nics = true;
        job->wanted_nics |= lacking;
        job_wake(job);
    } else if (lacking & ~job->wanted_nics) {
        connection_fail(connection, &job->nic_error);
    }
    return false;
}

static bool has_backend(struct connection *connection)
{
    const char *backend = legacy_backend(connection);
    struct error why;
    if (!backend || connection->sends || offer_has_backend(connection, backend, &why))
        return backend;
    connection_fail(connection, &why);
    return false;
}

static enum conn_state planned(struct connection *connection)
{
    if (!has_backend(connection) || !has_nics(connection) || recovery_leave_unsafe_nics(connection))
        return CONN_PLANNED;
    epoch_build(connection);
    connection->completion.failed = false;
    conn_epoch_open(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_OPENING;
}

static enum conn_state connect_lanes(struct connection *connection)
{
    epoch_aim_lanes(connection);
    conn_epoch_connect(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_CONNECTING;
}

static enum conn_state opening(struct connection *connection)
{
    if (connection->completion.failed) {
        /* Waiting seldom frees a NIC's resources, but a running job has nothing to lose. */
        bool tries_again = connection->has_worked || ++connection->failed_opens < OPEN_TRIES;
        recovery_fault(connection,
                       &(struct fault){.fatal = !tries_again, .why = connection->completion.why});
        return CONN_OPENING;
    }
    if (connection->sends)
        return connect_lanes(connection);
    outbound_answer(connection);
    return CONN_ANSWERED;
}

static enum conn_state answered(struct connection *connection)
{
    return connection->plan->details->has_lanes ? connect_lanes(connection) : CONN_ANSWERED;
}

static enum conn_state connecting(struct connection *connection)
{
    conn_epoch_start(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_STARTING;
}

static enum conn_state starting(struct connection *connection)
{
    if (connection->sends)
        outbound_confirm(connection);
    free(connection->plan->details);
    connection->plan->details = NULL;
    return CONN_PROVING;
}

static enum conn_state proving(struct connection *connection)
{
    if (connection->unproven_lanes)
        return CONN_PROVING;
    if (connection->probe) {
        connection->probe->answered = true;
        if (connection->sends)
            connection_shut(connection, "the probe is over");
    } else {
        recovery_note_running(connection);
        connection->has_worked = true;
        SHARED_PUBLISH(connection->ring->connected, 1);
    }
    return CONN_RUNNING;
}

static enum conn_state running(struct connection *connection)
{
    if (!connection->probe)
        recovery_leave_drained_nics(connection);
    return CONN_RUNNING;
}

static enum conn_state forget_plan(struct connection *connection)
{
    plan_free(connection->plan);
    connection->plan = NULL;
    connection->abandoned = false;
    return CONN_IDLE;
}

/* In place of the function of any state from CONN_OFFERED to CONN_RUNNING. */
static enum conn_state give_up(struct connection *connection)
{
    if (!connection->epoch)
        return forget_plan(connection);
    connection->epoch->flushes_last = !connection->sends && !connection->close_wanted &&
                                      connection->teardown && connection->teardown->peer_closed;
    connection->epoch->has_successor = !connection->teardown;
    conn_epoch_halt(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_HALTING;
}

static enum conn_state halting(struct connection *connection)
{
    conn_epoch_close(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_FENCING;
}

static enum conn_state fencing(struct connection *connection)
{
    conn_epoch_release(engine_of(connection), connection->epoch, &connection->completion);
    return CONN_RELEASING;
}

static enum conn_state releasing(struct connection *connection)
{
    epoch_drop(connection);
    return forget_plan(connection);
}

static enum conn_state quiescing(struct connection *connection)
{
    connection->left_writes = false;
    teardown_settle(connection);
    return CONN_CLOSING;
}

static enum conn_state closing(struct connection *connection)
{
    return teardown_advance(connection) ? CONN_CLOSED : CONN_CLOSING;
}

#define TO(state) (1U << CONN_##state)

static const struct {
    const char *name;
    enum conn_state (*step)(struct connection *connection);
    unsigned leads_to;
} states[] = {
    [CONN_IDLE] = {"idle", idle, TO(OFFERED) | TO(PLANNED) | TO(QUIESCING)},
    [CONN_OFFERED] = {"offered", offered, TO(PLANNED) | TO(IDLE)},
    [CONN_PLANNED] = {"planned", planned, TO(OPENING) | TO(IDLE)},
    [CONN_OPENING] = {"opening", opening, TO(ANSWERED) | TO(CONNECTING) | TO(HALTING)},
    [CONN_ANSWERED] = {"answered", answered, TO(CONNECTING) | TO(HALTING)},
    [CONN_CONNECTING] = {"connecting", connecting, TO(STARTING) | TO(HALTING)},
    [CONN_STARTING] = {"starting", starting, TO(PROVING) | TO(HALTING)},
    [CONN_PROVING] = {"proving", proving, TO(RUNNING) | TO(HALTING)},
    [CONN_RUNNING] = {"running", running, TO(HALTING)},
    [CONN_HALTING] = {"halting", halting, TO(FENCING)},
    [CONN_FENCING] = {"fencing", fencing, TO(RELEASING)},
    [CONN_RELEASING] = {"releasing", releasing, TO(IDLE)},
    [CONN_QUIESCING] = {"quiescing", quiescing, TO(CLOSING)},
    [CONN_CLOSING] = {"closing", closing, TO(CLOSED)},
    [CONN_CLOSED] = {"closed", NULL, 0},
};

static void enter(struct connection *connection, enum conn_state next)
{
    assert(states[connection->state].leads_to >> next & 1);
    assert((connection->epoch != NULL) == (next >= CONN_OPENING && next <= CONN_RELEASING));
    log_debug("connection %" PRIu64 " (%s %s, epoch %u): %s -> %s", connection->number,
              connection->probe   ? "probe with"
              : connection->sends ? "to"
                                  : "from",
              *connection->peer_name ? connection->peer_name : "no peer yet",
              connection->epoch_number, states[connection->state].name, states[next].name);
    connection->state = next;
}

static bool waits_for_a_time(const struct connection *connection)
{
    if (connection->teardown)
        return !connection->teardown->peer_done;
    return connection->lingers_for || recovery_is_pending(connection);
}

void connection_run(struct connection *connection)
{
    recovery_check_deadline(connection);
    while (!connection->completion.pending && connection->state != CONN_CLOSED) {
        linger_check(connection);
        bool gives_up = connection->abandoned && connection->state <= CONN_RUNNING;
        enum conn_state next =
            gives_up ? give_up(connection) : states[connection->state].step(connection);
        if (next == connection->state)
            break;
        enter(connection, next);
    }
    if (connection->state == CONN_CLOSED)
        connection_free(connection);
    else if (waits_for_a_time(connection))
        list_ensure(&connection->node->timed, &connection->in_timed);
    else
        list_remove(&connection->in_timed);
}
