#include "daemon/conn/inbound.h"

#include "daemon/conn/offer.h"
#include "daemon/conn/outbound.h"
#include "daemon/conn/probe.h"
#include "daemon/conn/recovery.h"
#include "daemon/peer/bad_paths.h"

/* The receiver may be one that an earlier daemon held, and its job may yet tell us of it. */
static bool may_return(const struct node *node, uint64_t known_to)
{
    return known_to != node->incarnation &&
           node_now(node) - node->started_at < node->settings.peers.deadline;
}

static void take_close_for_unknown(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (peer->dialled || !may_return(peer->node, message->close->incarnation))
        outbound_reply_closed(peer, message);
}

static void take_offer_for_unknown(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (may_return(peer->node, message->offer->incarnation))
        outbound_reply_reset(
            peer, message, "the peer's daemon was restarted, and the job there has not come back");
    else
        outbound_reply_close(peer, message, FAILURE_REMOTE,
                             "no listener has this handle; it was closed, or its job has exited");
}

static void bind_receiver(struct connection *connection, struct peer *peer, uint64_t nonce)
{
    connection_set_peer(connection, peer);
    connection->nonce = nonce;
    if (connection->ring)
        SHARED_SET(connection->ring->peer_nonce, nonce);
    if (!connection->probe)
        peer_authenticate(peer);
}

static void take_offer(struct connection *connection, struct peer *peer,
                       const Ferry__PeerMessage *message)
{
    if (message->epoch <= connection->epoch_number)
        return;
    bind_receiver(connection, peer, message->nonce);
    connection_set_epoch(connection, message->epoch);
    if (connection->teardown) {
        connection->teardown->close_sent = connection->teardown->peer_done = false;
        return;
    }
    if (connection_is_working(connection))
        recovery_restart(connection);
    else
        connection_abandon_epoch(connection);
    connection->traffic_class = message->offer->traffic_class;
    connection->peer_has_worked = message->offer->has_worked;

    struct fault fault = {.rail = -1};
    connection->next_plan = offer_to_plan(connection, message->offer, &fault.why);
    if (connection->next_plan)
        return;
    fault.fatal = fault.why.code != ERROR_NO_PATH;
    recovery_fault(connection, &fault);
}

static void take_answer(struct connection *connection, const Ferry__Answer *answer)
{
    struct plan *plan = answer_to_plan(connection, answer);
    if (!plan) {
        connection_fail(connection, &(struct error){ERROR_PEER_PROTOCOL,
                                                    "the receiver's answer was not valid"});
        return;
    }
    connection->peer_incarnation = answer->incarnation;
    if (connection->ring)
        SHARED_SET(connection->ring->peer_incarnation, answer->incarnation);
    else
        connection->probe->remote = plan->rails[0].remote;
    for (unsigned i = 0; i < plan->details->missing_count; i++)
        bad_paths_add(connection->peer, plan->details->missing[i].nic,
                      &plan->details->missing[i].remote);
    connection->next_plan = plan;
}

static void take_confirm(struct connection *connection, const Ferry__Confirm *confirm)
{
    if (connection->state == CONN_ANSWERED && !connection->abandoned &&
        !plan_take_lanes(connection->plan, confirm->lanes, confirm->n_lanes))
        connection_fail(connection, &(struct error){ERROR_PEER_PROTOCOL,
                                                    "the sender's confirmation was not valid"});
}

static void take_reset(struct connection *connection, const Ferry__Reset *reset)
{
    struct fault fault = {.rail = reset->suspect <= RAILS_MAX ? (int)reset->suspect - 1 : -1,
                          .suspect = reset->suspect};
    error_set(&fault.why, ERROR_PEER_RESET, "%s", reset->cause);
    recovery_retry(connection, &fault);
}

static void take_close(struct connection *connection, const Ferry__Close *close)
{
    struct error why;
    error_set(&why, close->failure == FAILURE_USAGE ? ERROR_PEER_USAGE : ERROR_PEER_CLOSED,
              "the peer says: %s", close->cause);
    connection_fail(connection, &why);
    connection->teardown->peer_closed = true;
    connection->teardown->peer_done = false;
    if (connection->sends && connection->state != CONN_CLOSING)
        connection->teardown->delivered = close->delivered;
}

static void receive_as_sender(struct connection *connection, const Ferry__PeerMessage *message)
{
    if (message->epoch != connection->epoch_number || !connection_has_live_epoch(connection))
        return;
    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_RESET)
        take_reset(connection, message->reset);
    else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_ANSWER &&
             connection->state == CONN_OFFERED && !connection->next_plan)
        take_answer(connection, message->answer);
}

static struct connection *find_addressee(struct peer *peer, const Ferry__PeerMessage *message)
{
    struct connection *connection =
        connection_find(peer->node, peer->dialled, message->token.data, message->nonce);
    bool is_offer = message->kind_case == FERRY__PEER_MESSAGE__KIND_OFFER && !peer->dialled;
    struct error why;
    if (connection && (peer->dialled ? connection->peer == peer
                                     : !connection->nonce || connection->nonce == message->nonce))
        return connection;

    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSE)
        take_close_for_unknown(peer, message);
    else if (is_offer && connection)
        outbound_reply_close(peer, message, FAILURE_USAGE,
                             "another sender has used this handle already");
    else if (is_offer && !message->offer->probe)
        take_offer_for_unknown(peer, message);
    else if (is_offer && (connection = probe_accept(peer->node, message, &why)))
        return connection;
    else if (is_offer)
        outbound_reply_close(peer, message, FAILURE_REMOTE, why.text);
    return NULL;
}

void inbound_receive(struct peer *peer, const Ferry__PeerMessage *message)
{
    /* Heartbeats, and kinds that a newer peer may add, name no connection. */
    if (message->token.len != TOKEN_SIZE || !message->nonce)
        return;
    struct connection *connection = find_addressee(peer, message);
    if (!connection)
        return;

    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSE) {
        if (!connection->sends)
            bind_receiver(connection, peer, message->nonce);
        take_close(connection, message->close);
    } else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSED) {
        if (connection->teardown && connection->teardown->close_sent)
            connection->teardown->peer_done = true;
    } else if (connection->sends) {
        receive_as_sender(connection, message);
    } else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_OFFER) {
        take_offer(connection, peer, message);
    } else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_CONFIRM &&
               message->epoch == connection->epoch_number) {
        take_confirm(connection, message->confirm);
    }
    connection_wake(connection);
}
