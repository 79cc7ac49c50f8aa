#include "daemon/conn/recovery.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/conn/offer.h"
#include "daemon/conn/outbound.h"
#include "daemon/peer/bad_paths.h"

#define RETRY_STEP (5 * MILLISECOND)
#define RETRY_LATEST (50 * MILLISECOND)
/* A fault that ends in a Close this soon was only the peer leaving. */
#define ANNOUNCE_AFTER (250 * MILLISECOND)
#define PROBE_DEADLINE (8 * SECOND)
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
    *recovery = (struct recovery){.active = true,
                                  .since = node_now(node),
                                  .progress = SHARED_GET(connection->counters.messages)};
    snprintf(recovery->nic, sizeof recovery->nic, "%s",
             rail ? node->nics[rail->nic].info.name : own_nic_name(connection));
    recovery->first_cause = *cause;
    if (rail)
        add_hints(&recovery->first_cause, node, rail);
}

/* A fabric can pass pings and still lose every write, so working again is not enough: a message
 * must get through, or there must have been a while with none on its way. */
static bool is_over(const struct connection *connection)
{
    const struct flow_counters *counters = &connection->counters;
    if (!connection->recovery.active ||
        SHARED_GET(counters->messages) != connection->recovery.progress)
        return true;
    if (!connection_is_working(connection))
        return false;
    uint64_t now = node_now(connection->node), proven_at = connection->proven_at;
    uint64_t quiet_until = SHARED_GET(counters->waiting) == WAITING_FOR_WIRE
                               ? SHARED_GET(counters->waiting_since)
                               : now;
    /* A write may queue behind other connections for long. That time proves nothing. */
    uint64_t awaited_since = SHARED_GET(counters->first_write_awaited_since);
    uint64_t sound_until = awaited_since ? awaited_since : now;
    return quiet_until > proven_at + 2 * node_stall(connection->node) ||
           sound_until > proven_at + 2 * connection->epoch->first_write_timeout;
}

static void try_again(struct connection *connection)
{
    uint64_t delay = connection->recovery.attempts++ * RETRY_STEP;
    connection->offer_at =
        node_now(connection->node) + (delay < RETRY_LATEST ? delay : RETRY_LATEST);
    connection_abandon_epoch(connection);
}

void recovery_restart(struct connection *connection)
{
    if (is_over(connection)) {
        connection->recovery = (struct recovery){0};
        connection->setup_began_at = node_now(connection->node);
    }
    try_again(connection);
}

void recovery_retry(struct connection *connection, const struct fault *fault)
{
    const struct plan *plan = connection->abandoned ? NULL : connection->plan;
    const struct planned_rail *on =
        plan && fault->rail >= 0 && (unsigned)fault->rail < plan->rail_count
            ? &plan->rails[fault->rail]
            : NULL;
    if (connection->teardown)
        return;
    if (is_over(connection))
        begin(connection, on, &fault->why);
    if (connection->probe) {
        connection_fail(connection, &connection->recovery.first_cause);
        return;
    }
    if (on && fault->suspect) {
        connection->node->nics[on->nic].faults++;
        if (connection->sends)
            bad_paths_add(connection->peer, on->nic, &on->remote);
    }
    try_again(connection);
}

/* A long wait for the NIC's retries counts towards the deadline. */
static void count_silence(struct connection *connection, uint64_t silence)
{
    struct recovery *recovery = &connection->recovery;
    uint64_t deadline = connection->node->settings.peers.deadline;
    uint64_t most = deadline - connection_last_chance(connection);
    uint64_t since = node_now(connection->node) - (silence < most ? silence : most);
    if (connection->node->settings.engine.stall || silence <= deadline / 2)
        return;
    recovery->after_silence = true;
    recovery->since = since < recovery->since ? since : recovery->since;
}

void recovery_fault(struct connection *connection, const struct fault *fault)
{
    if (fault->fatal) {
        connection_fail(connection, &fault->why);
        return;
    }
    if (!connection->sends && !connection->probe)
        outbound_reset(connection, fault->why.text, fault->suspect ? fault->rail : -1);
    recovery_retry(connection, fault);
    count_silence(connection, fault->silence);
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

void recovery_lose_channel(struct connection *connection, const struct channel_loss *loss)
{
    /* Dialling again cannot help. */
    bool for_good = loss->why.code == ERROR_VERSION;
    if (!connection->sends)
        connection_set_peer(connection, NULL);
    recovery_retry(connection, &(struct fault){.rail = -1, .why = loss->why});
    connection->offer_at = 0;
    connection->recovery.attempts = 0;
    if (loss->since < connection->recovery.since)
        connection->recovery.since = loss->since;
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
    node->totals.resumes += connection->has_worked;
    if (plan->degraded && !connection->was_degraded) {
        node->totals.failovers++;
        events_add(node, EVENT_FAILOVER, &subject,
                   "traffic with %s now runs on %u rail(s), from %s", connection->peer_name,
                   plan->rail_count, nic);
    } else if (!plan->degraded && connection->was_degraded) {
        events_add(node, EVENT_FAILBACK, &subject, "traffic with %s is back on its own rails",
                   connection->peer_name);
    }
    connection->was_degraded = plan->degraded;
    connection->proven_at = node_now(node);
}

void recovery_check_deadline(struct connection *connection)
{
    struct node *node = connection->node;
    const struct recovery *recovery = &connection->recovery;
    if (!connection->nonce || connection->teardown ||
        (connection_is_working(connection) && !connection->probe))
        return;
    if (!connection->setup_began_at)
        connection->setup_began_at = node_now(node);

    uint64_t waited =
        node_now(node) - (recovery->active ? recovery->since : connection->setup_began_at);
    uint64_t deadline = connection->probe ? PROBE_DEADLINE : node->settings.peers.deadline;
    if (waited > ANNOUNCE_AFTER && !connection->probe)
        announce(connection);
    if (waited <= deadline)
        return;
    struct error why;
    error_set(&why, ERROR_NO_RECOVERY, "no recovery within %.1f s; the first cause, on NIC %s: %s",
              (double)deadline / SECOND,
              recovery->active ? recovery->nic : own_nic_name(connection),
              recovery->active ? recovery->first_cause.text : "the peer's daemon did not answer");
    connection_fail(connection, &why);
}
