#include "daemon/conn/recovery.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/conn/deadline.h"
#include "daemon/conn/offer.h"
#include "daemon/conn/outbound.h"
#include "daemon/peer/bad_paths.h"

#define RETRY_STEP (5 * MILLISECOND)
#define RETRY_LATEST (50 * MILLISECOND)
/* A fault that ends in a Close this soon was only the peer leaving. */
#define ANNOUNCE_AFTER (250 * MILLISECOND)
#define RECENT_FLAP (60 * SECOND)

static void add_hints(struct error *cause, const struct node *node, const struct planned_rail *rail)
{
    const struct nic *nic = &node->nics[rail->nic];
    char own[IP_TEXT_SIZE], theirs[IP_TEXT_SIZE];
    error_reword(cause, "%s (from %s to %s, %s)", cause->text,
                 ip_format(&nic->info.subnet.address, own), rail->remote.name,
                 ip_format(&rail->remote.subnet.address, theirs));
    if (nic->flaps && node_now(node) - nic->flapped_at < RECENT_FLAP)
        error_reword(cause, "%s; the port has gone down %" PRIu64 " time(s), last within a minute",
                     cause->text, nic->flaps);
    if (subnet_contains(&nic->info.subnet, &rail->remote.subnet.address))
        return;
    for (unsigned i = 0; i < node->nic_count; i++) {
        const struct nic_info *other = &node->nics[i].info;
        if (subnet_contains(&other->subnet, &rail->remote.subnet.address)) {
            error_reword(cause, "%s; these are on different subnets, and %s (%s) would match",
                         cause->text, other->name, ip_format(&other->subnet.address, own));
            return;
        }
    }
}

static const char *own_nic_name(const struct connection *connection)
{
    return connection->node->nics[connection->device ? connection->device->nics[0] : 0].info.name;
}

static void begin(struct connection *connection, const struct planned_rail *rail,
                  const struct error *cause)
{
    struct node *node = connection->node;
    struct recovery *recovery = &connection->recovery;
    recovery->active = true;
    recovery->noticed_at = node_now(node);
    recovery->progress = SHARED_GET(connection->counters.messages);
    snprintf(recovery->nic, sizeof recovery->nic, "%s",
             rail ? node->nics[rail->nic].info.name : own_nic_name(connection));
    recovery->first_cause = *cause;
    if (rail)
        add_hints(&recovery->first_cause, node, rail);
}

static bool has_message_on_its_way(const struct connection *connection)
{
    return SHARED_GET(connection->counters.waiting) == WAITING_FOR_WIRE;
}

/* A fabric can pass pings and still lose every write. */
static bool still_loses_writes(const struct connection *connection)
{
    uint64_t since = SHARED_GET(connection->counters.write_awaited_since);
    return since && since <= connection->recovery.faulted_at;
}

/* Or one message may break every link that it is put on. */
static bool breaks_again(const struct connection *connection, const struct fault *fault)
{
    const struct recovery *recovery = &connection->recovery;
    return fault->on_own_lane && recovery->had_message && has_message_on_its_way(connection) &&
           SHARED_GET(connection->counters.messages) == recovery->progress &&
           node_now(connection->node) - connection->proven_at <
               fault->silence + 2 * connection->epoch->first_write_timeout;
}

/* A connection that has come to run again has recovered, and the next fault gets a deadline of its
 * own, unless there are signs that the last one is still there. */
static void end_if_recovered(struct connection *connection, const struct fault *fault)
{
    struct recovery *recovery = &connection->recovery;
    if (recovery->active && connection_is_working(connection) &&
        (still_loses_writes(connection) || breaks_again(connection, fault)))
        recovery->relapsed = true;
    else if (connection_is_working(connection))
        *recovery = (struct recovery){0};
}

static void try_again(struct connection *connection)
{
    uint64_t delay = connection->recovery.attempts++ * RETRY_STEP;
    /* A job may stay suspended for hours, and only its peers could be waiting. */
    uint64_t latest = connection->job->clock.suspended ? DEADLINE_GRACE : RETRY_LATEST;
    connection->offer_at = node_now(connection->node) + (delay < latest ? delay : latest);
    connection_abandon_epoch(connection);
}

void recovery_restart(struct connection *connection)
{
    end_if_recovered(connection, &(struct fault){0});
    try_again(connection);
}

void recovery_wait_for_accept(struct connection *connection)
{
    connection->recovery = (struct recovery){.attempts = connection->epoch_number};
    try_again(connection);
}

/* For how long the fault had gone unnoticed. A write may also wait behind other connections', but
 * a lane that had lost it would have timed out. */
static uint64_t age_of(const struct connection *connection, const struct fault *fault)
{
    uint64_t since = SHARED_GET(connection->counters.write_awaited_since);
    uint64_t now = node_now(connection->node), waited = since && since < now ? now - since : 0;
    uint64_t most = connection->epoch ? connection->epoch->timeout : 0;
    waited = waited < most ? waited : most;
    return waited > fault->silence ? waited : fault->silence;
}

void recovery_retry(struct connection *connection, const struct fault *fault)
{
    struct node *node = connection->node;
    struct recovery *recovery = &connection->recovery;
    const struct plan *plan = connection->abandoned ? NULL : connection->plan;
    const struct planned_rail *on =
        plan && fault->rail >= 0 && (unsigned)fault->rail < plan->rail_count
            ? &plan->rails[fault->rail]
            : NULL;
    if (connection->teardown)
        return;
    end_if_recovered(connection, fault);
    if (!recovery->active)
        begin(connection, on, &fault->why);
    if (connection->probe) {
        connection_fail(connection, &recovery->first_cause);
        return;
    }
    deadline_start(connection, age_of(connection, fault));
    recovery->faulted_at = node_now(node);
    recovery->had_message |= has_message_on_its_way(connection);
    recovery->after_silence |= fault->on_own_lane && !node->settings.engine.stall &&
                               fault->silence > node->settings.peers.deadline / 2;
    if (on && fault->suspect) {
        node->nics[on->nic].faults++;
        node->nics[on->nic].faulted_at = node_now(node);
        if (connection->sends)
            bad_paths_add(connection->peer, on->nic, &on->remote, true);
    }
    try_again(connection);
}

void recovery_fault(struct connection *connection, const struct fault *fault)
{
    if (fault->fatal) {
        connection_fail(connection, &fault->why);
        return;
    }
    connection->times_displaced += fault->why.code == ERROR_BYSTANDER;
    if (!connection->sends && !connection->probe)
        outbound_reset(connection, fault->why.text, fault->suspect ? fault->rail : -1);
    recovery_retry(connection, fault);
}

void recovery_take_over(struct connection *connection)
{
    static const struct fault restart = {
        .rail = -1, .why = {ERROR_RESTARTED, "this node's daemon was restarted"}};
    recovery_retry(connection, &restart);
    deadline_resume(connection);
}

bool recovery_leave_unsafe_nics(struct connection *connection)
{
    const struct plan *plan = connection_wanted_plan(connection);
    /* A spare is only ever used alone. */
    if (!plan || offer_may_use(connection, plan->rails[0].nic))
        return false;
    struct fault fault = {.rail = -1};
    error_set(&fault.why, ERROR_NO_PATH,
              "its own NIC has failed, and the spare %s cannot serve the job's memory",
              connection->node->nics[plan->rails[0].nic].info.name);
    recovery_fault(connection, &fault);
    return true;
}

void recovery_lose_nic(struct connection *connection, unsigned nic, const struct error *why)
{
    for (unsigned i = 0; connection->plan && i < connection->plan->rail_count; i++)
        if (connection->plan->rails[i].nic == nic && !connection->abandoned)
            recovery_fault(connection, &(struct fault){.rail = (int)i, .why = *why});
}

void recovery_leave_drained_nics(struct connection *connection)
{
    static const struct error drained = {ERROR_PORT_DOWN,
                                         "an operator took the NIC out of service"};
    const struct plan *plan = connection_wanted_plan(connection);
    for (unsigned i = 0; plan && connection->state == CONN_RUNNING && i < plan->rail_count; i++) {
        if (offer_shuns(connection, plan->rails[i].nic)) {
            recovery_lose_nic(connection, plan->rails[i].nic, &drained);
            return;
        }
    }
}

void recovery_allow_drained_nics(struct connection *connection)
{
    struct node *node = connection->node;
    connection->needs_drained_nic = true;
    node->needs_drained_nics_until = node_now(node) + node->settings.peers.deadline;
}

void recovery_lose_channel(struct connection *connection, const struct channel_loss *loss)
{
    /* Dialling again cannot help. */
    bool for_good = loss->why.code == ERROR_VERSION;
    /* A probe ends at its first fault, and this is none yet. */
    if (connection->probe && loss->has_another_key)
        return;
    if (!connection->sends)
        connection_set_peer(connection, NULL);
    recovery_retry(connection,
                   &(struct fault){.rail = -1, .why = loss->why, .silence = loss->silence});
    connection->offer_at = 0;
    connection->recovery.attempts = 0;
    if (for_good)
        connection_fail(connection, &loss->why);
    if (connection->teardown) {
        connection->teardown->close_sent = false;
        connection->teardown->peer_done |= for_good || connection->probe;
    }
}

static void announce(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    if (!recovery->active || recovery->announced)
        return;
    struct event_subject subject =
        connection_subject(connection, recovery->nic, recovery->first_cause.code);
    recovery->announced = true;
    connection->job->record.faults++;
    events_add(connection->node, EVENT_FAULT, &subject, "peer %s, NIC %s: %s",
               *connection->peer_name ? connection->peer_name : "unknown", recovery->nic,
               recovery->first_cause.text);
}

void recovery_note_running(struct connection *connection)
{
    struct node *node = connection->node;
    const struct plan *plan = connection->plan;
    const char *nic = node->nics[plan->rails[0].nic].info.name;
    struct event_subject subject = connection_subject(connection, nic, ERROR_NONE);
    announce(connection);
    if (connection->recovery.active && !connection->recovery.relapsed)
        events_add(node, EVENT_RECOVERY, &subject, "traffic with %s runs again, after %.2f s",
                   connection->peer_name,
                   (double)(node_now(node) - connection->recovery.noticed_at) / SECOND);
    node->totals.resumes += connection->has_worked;
    if (plan->degraded && !connection->was_degraded) {
        node->totals.failovers++;
        connection->job->record.failovers++;
        events_add(node, EVENT_FAILOVER, &subject,
                   "traffic with %s now runs on %u rail(s), from %s", connection->peer_name,
                   plan->rail_count, nic);
    } else if (!plan->degraded && connection->was_degraded) {
        events_add(node, EVENT_FAILBACK, &subject, "traffic with %s is back on its own rails",
                   connection->peer_name);
    }
    connection->was_degraded = plan->degraded;
    if (!plan->degraded)
        connection->spare_turn = 0;
    connection->proven_at = node_now(node);
    deadline_forget(connection);
}

static bool has_awaited_a_write_past_the_deadline(const struct connection *connection)
{
    uint64_t since = SHARED_GET(connection->counters.write_awaited_since);
    return since && since + connection->node->settings.peers.deadline <= node_now(connection->node);
}

/* A connection that the fault has kept from staging buffers all along has had no write to lose. */
static void fail_those_kept_waiting(struct connection *holder, const struct error *cause)
{
    struct error why;
    error_set(&why, ERROR_NO_RECOVERY,
              "it has waited past the deadline behind the connection with %s, which failed: %s",
              holder->peer_name, cause->text);
    LIST_EACH (struct connection, other, &holder->job->connections, in_job)
        if (other->sends == holder->sends && has_awaited_a_write_past_the_deadline(other))
            connection_fail(other, &why);
}

void recovery_give_up(struct connection *connection, const struct error *why)
{
    bool held_up_others = !connection->teardown && connection->job->staging &&
                          has_awaited_a_write_past_the_deadline(connection);
    connection_fail(connection, why);
    if (held_up_others)
        fail_those_kept_waiting(connection, why);
}

bool recovery_is_pending(const struct connection *connection)
{
    const struct recovery *recovery = &connection->recovery;
    if (!connection->nonce || connection->teardown)
        return false;
    return connection->probe || !connection_is_working(connection) ||
           ((recovery->relapsed || recovery->after_silence) && still_loses_writes(connection));
}

/* The fault may have just ended, while a timeout or TCP's back-off still holds up the epoch. */
static void try_a_last_time(struct connection *connection)
{
    connection->recovery.has_had_last_try = true;
    if (!connection->sends)
        return;
    peer_dial_afresh(connection->peer);
    connection_abandon_epoch(connection);
    connection->offer_at = 0;
}

void recovery_check_deadline(struct connection *connection)
{
    const struct recovery *recovery = &connection->recovery;
    if (!recovery_is_pending(connection))
        return;
    struct node *node = connection->node;
    uint64_t now = node_now(node);
    deadline_start(connection, 0);
    if (!connection->probe && now - recovery->noticed_at > ANNOUNCE_AFTER)
        announce(connection);
    /* An operator's wish must not cost a job its life. */
    if (recovery->active && recovery->attempts && !connection->probe &&
        now - recovery->noticed_at > node->settings.peers.deadline / 8) {
        connection->needs_any_rail_until = now + SECOND;
        recovery_allow_drained_nics(connection);
    }
    enum deadline_state state = deadline_check(connection);
    if (state == DEADLINE_IN_GRACE && !recovery->has_had_last_try)
        try_a_last_time(connection);
    if (state != DEADLINE_PASSED)
        return;
    struct error why;
    error_set(&why, ERROR_NO_RECOVERY, "no recovery within %.1f s; the first cause, on NIC %s: %s",
              (double)deadline_length(connection) / SECOND,
              recovery->active ? recovery->nic : own_nic_name(connection),
              recovery->active || (!connection->sends && recovery->first_cause.code)
                  ? recovery->first_cause.text
                  : "the peer's daemon did not answer");
    recovery_give_up(connection, &why);
}
