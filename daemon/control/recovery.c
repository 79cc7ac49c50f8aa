/* What a connection does when it stops working: try another epoch, until the deadline. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/control/connection.h"
#include "daemon/control/events.h"
#include "daemon/control/handshake.h"
#include "daemon/control/offer.h"
#include "daemon/control/probe.h"

#define RETRY_STEP (5 * MILLISECOND)
#define RETRY_LATEST (50 * MILLISECOND)
/* A fault that ends in a Close this soon was only the peer leaving. */
#define ANNOUNCE_AFTER (250 * MILLISECOND)
#define PROBE_DEADLINE (8 * SECOND)
#define RECENT_FLAP (60 * SECOND)

static struct event_subject subject_of(const struct connection *connection)
{
    const char *nic = connection->recovery.nic;
    return (struct event_subject){*nic ? nic : NULL, connection->peer_name, connection->job};
}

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

static void begin_trouble(struct connection *connection, const struct planned_rail *rail,
                          const char *cause)
{
    struct node *node = connection->node;
    struct recovery *recovery = &connection->recovery;
    unsigned nic = rail ? rail->nic : connection->device ? connection->device->nics[0] : 0;
    *recovery = (struct recovery){.active = true,
                                  .since = node_now(node),
                                  .progress = SHARED_GET(connection->counters.messages)};
    snprintf(recovery->nic, sizeof recovery->nic, "%s", node->nics[nic].info.name);
    error_set(&recovery->first_cause, ERROR_NO_PATH, "%s", cause);
    if (rail)
        add_hints(&recovery->first_cause, node, rail);
}

/* A fabric can pass pings and still lose every write, so working again is not enough: a message
 * must get through, or there must have been a while with none on its way. */
static bool trouble_is_over(const struct connection *connection)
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

void connection_trouble(struct connection *connection, int rail, bool suspect, const char *cause)
{
    struct recovery *recovery = &connection->recovery;
    const struct plan *plan = connection->abandoned ? NULL : connection->plan;
    const struct planned_rail *on =
        plan && rail >= 0 && (unsigned)rail < plan->rail_count ? &plan->rails[rail] : NULL;
    if (connection->teardown)
        return;
    /* A first attempt has a clock running, but no cause yet. */
    if (trouble_is_over(connection) || !recovery->first_cause.text[0])
        begin_trouble(connection, on, cause);
    if (connection->probe) {
        connection_end(connection, FAILURE_SYSTEM, recovery->first_cause.text, FAILURE_REMOTE,
                       cause);
        return;
    }
    if (on && suspect) {
        connection->node->nics[on->nic].faults++;
        if (connection->sends)
            paths_suspect(connection->peer, on);
    }
    uint64_t delay = recovery->attempts++ * RETRY_STEP;
    connection->offer_at =
        node_now(connection->node) + (delay < RETRY_LATEST ? delay : RETRY_LATEST);
    connection->offered = false;
    connection_replan(connection, NULL);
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

void trouble_report(struct connection *connection, const struct fault *fault)
{
    if (fault->failure) {
        connection_end(connection, fault->failure, fault->why.text,
                       fault->failure == FAILURE_USAGE ? FAILURE_USAGE : FAILURE_REMOTE,
                       fault->why.text);
        return;
    }
    if (!connection->sends && !connection->probe)
        handshake_reset(connection, fault->why.text, fault->suspect ? fault->rail : -1);
    connection_trouble(connection, fault->rail, fault->suspect, fault->why.text);
    count_silence(connection, fault->silence);
}

bool connection_leave_unsafe_nics(struct connection *connection)
{
    const struct plan *plan =
        connection->abandoned || !connection->plan ? connection->next_plan : connection->plan;
    /* A spare is only ever used alone. */
    if (!plan || offer_may_use(connection, plan->rails[0].nic))
        return false;
    struct fault fault = {.rail = -1};
    error_set(&fault.why, ERROR_NO_PATH,
              "its own NIC has failed, and the spare %s cannot serve the job's memory",
              connection->node->nics[plan->rails[0].nic].info.name);
    trouble_report(connection, &fault);
    return true;
}

void connection_lose_nic(struct connection *connection, unsigned nic, const char *why)
{
    for (unsigned i = 0; connection->plan && i < connection->plan->rail_count; i++) {
        if (connection->plan->rails[i].nic == nic && !connection->abandoned) {
            struct fault fault = {.rail = (int)i};
            error_set(&fault.why, ERROR_NO_PATH, "%s", why);
            trouble_report(connection, &fault);
        }
    }
    connection_advance(connection);
}

void connection_lose_channel(struct connection *connection, const char *why, uint64_t since,
                             bool for_good)
{
    if (!connection->sends)
        connection_set_peer(connection, NULL);
    connection_trouble(connection, -1, false, why);
    connection->offer_at = 0;
    connection->recovery.attempts = 0;
    if (since < connection->recovery.since)
        connection->recovery.since = since;
    if (for_good)
        connection_end(connection, FAILURE_USAGE, why, FAILURE_NONE, "");
    if (connection->teardown) {
        connection->teardown->close_sent = false;
        connection->teardown->peer_done |= for_good || connection->probe;
    }
    connection_advance(connection);
}

static void announce(struct connection *connection)
{
    struct recovery *recovery = &connection->recovery;
    struct event_subject subject = subject_of(connection);
    if (recovery->announced || !recovery->first_cause.text[0])
        return;
    recovery->announced = true;
    events_add(connection->node, EVENT_FAULT, &subject, "peer %s, NIC %s: %s",
               *connection->peer_name ? connection->peer_name : "unknown", recovery->nic,
               recovery->first_cause.text);
}

void trouble_note_proven(struct connection *connection)
{
    struct node *node = connection->node;
    const struct plan *plan = connection->plan;
    const char *nic = node->nics[plan->rails[0].nic].info.name;
    struct event_subject subject = {nic, connection->peer_name, connection->job};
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
    if (!connection->recovery.first_cause.text[0])
        connection->recovery.active = false;
    connection->was_degraded = plan->degraded;
    connection->has_worked = true;
    connection->proven_at = node_now(node);
    SHARED_PUBLISH(connection->ring->connected, 1);
}

void trouble_check_deadline(struct connection *connection)
{
    struct node *node = connection->node;
    struct recovery *recovery = &connection->recovery;
    if (!connection->nonce || (connection_is_working(connection) && !connection->probe))
        return;
    if (!recovery->active)
        begin_trouble(connection, NULL, "");

    uint64_t waited = node_now(node) - recovery->since;
    uint64_t deadline = connection->probe ? PROBE_DEADLINE : node->settings.peers.deadline;
    if (waited > ANNOUNCE_AFTER && !connection->probe)
        announce(connection);
    if (waited <= deadline)
        return;
    struct error why;
    error_set(&why, ERROR_NO_RECOVERY, "no recovery within %.1f s; the first cause, on NIC %s: %s",
              (double)deadline / SECOND, recovery->nic,
              recovery->first_cause.text[0] ? recovery->first_cause.text
                                            : "the peer's daemon did not answer");
    connection_end(connection, FAILURE_REMOTE, why.text, FAILURE_REMOTE, why.text);
}
