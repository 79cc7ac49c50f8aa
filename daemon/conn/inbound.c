#include "daemon/conn/inbound.h"

#include "daemon/conn/offer.h"
#include "daemon/conn/outbound.h"
#include "daemon/conn/probe.h"
#include "daemon/conn/recovery.h"
#include "daemon/peer/bad_paths.h"

/* The receiver may be one that an earlier daemon held, and its job may yet tell us of it. */
static void take_close_for_unknown(struct peer *peer, const Ferry__PeerMessage *message)
{
    const struct node *node = peer->node;
    if (peer->dialled || message->close->incarnation == node->incarnation ||
        node_now(node) - node->started_at >= node->settings.peers.deadline)
        outbound_reply_closed(peer, message);
}

/* A suspended job comes back however late, so only the sender's own deadline ends its wait. */
static void take_offer_for_unknown(struct peer *peer, const Ferry__PeerMessage *message,
                                   const struct listener *listener)
{
    const Ferry__Offer *offer = message->offer;
    if (listener && listener->id && !offer->has_worked) {
        peer_authenticate(peer);
        outbound_reply_wait(peer, message);
    } else if (offer->incarnation != peer->node->incarnation) {
        outbound_reply_reset(
            peer, message, "the peer's daemon was restarted, and the job there has not come back");
    } else if (listener && !offer->has_worked) {
        outbound_reply_close(peer, message, FAILURE_USAGE,
                             "another sender has used this handle already");
    } else {
        outbound_reply_close(peer, message, FAILURE_REMOTE,
                             "no listener has this handle; it was closed, or its job has exited");
    }
}

/* A sender that has worked had its own end. Another would take its messages from the middle. */
static struct connection *take_unbound_end(struct listener *listener, uint64_t nonce,
                                           bool has_worked)
{
    if (!listener || has_worked || list_is_empty(&listener->unbound))
        return NULL;
    struct connection *connection = LIST_FIRST(&listener->unbound, struct connection, in_listener);
    if (!connection_bind(connection, nonce))
        return NULL;
    SHARED_SET(connection->ring->peer_nonce, nonce);
    return connection;
}

static void attach_receiver(struct connection *connection, struct peer *peer)
{
    connection_set_peer(connection, peer);
    if (!connection->probe)
        peer_authenticate(peer);
}

static void take_offer(struct connection *connection, struct peer *peer,
                       const Ferry__PeerMessage *message)
{
    if (message->epoch <= connection->epoch_number)
        return;
    attach_receiver(connection, peer);
    connection_set_epoch(connection, message->epoch);
    if (connection->teardown) {
        connection->teardown->close_sent = connection->teardown->peer_done = false;
        return;
    }
    if (connection_is_working(connection))
        recovery_restart(connection);
    else
        connection_abandon_epoch(connection);
    /* A receiver that has never got as far as a fault would have no cause to give. */
    if (!connection->recovery.active && *message->offer->cause)
        error_set(&connection->recovery.first_cause, ERROR_LINK, "the peer says: %s",
                  message->offer->cause);
    connection_take_names(connection, message->offer->names);
    connection->peer_version = peer->version;
    connection->traffic_class = message->offer->traffic_class;
    connection->truncates = message->offer->truncates;
    if (message->offer->needs_any_rail)
        recovery_allow_drained_nics(connection);
    connection->peer_has_worked = message->offer->has_worked;
    if (connection->peer_has_worked && !connection->spare_turn)
        connection->spare_turn = ++connection->node->last_spare_turn;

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
    connection_take_names(connection, answer->names);
    connection->peer_incarnation = answer->incarnation;
    if (connection->ring)
        SHARED_SET(connection->ring->peer_incarnation, answer->incarnation);
    else
        connection->probe->remote = plan->rails[0].remote;
    if (answer->needs_any_rail)
        recovery_allow_drained_nics(connection);
    for (unsigned i = 0; i < plan->details->missing_count; i++)
        bad_paths_add(connection->peer, plan->details->missing[i].nic,
                      &plan->details->missing[i].remote, false);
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
    if (reset->not_accepted_yet && !connection->has_worked && !connection->probe)
        recovery_wait_for_accept(connection);
    else
        recovery_retry(connection, &fault);
}

static void take_close(struct connection *connection, const Ferry__Close *close)
{
    struct error why;
    error_set(&why, close->failure == FAILURE_USAGE ? ERROR_PEER_USAGE : ERROR_PEER_CLOSED,
              "the peer says: %s", close->cause);
    recovery_give_up(connection, &why);
    connection->teardown->peer_closed = true;
    connection->teardown->by_peers_job = close->by_job;
    connection->teardown->heard =
        (struct departure){name_from_message(close->first_to_exit), close->killed};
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
    if (connection && (!peer->dialled || connection->peer == peer))
        return connection;

    struct listener *listener =
        peer->dialled ? NULL : listener_find(peer->node, message->token.data);
    struct error why;
    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_CLOSE) {
        connection = take_unbound_end(listener, message->nonce, message->close->has_worked);
        if (!connection)
            take_close_for_unknown(peer, message);
    } else if (message->kind_case != FERRY__PEER_MESSAGE__KIND_OFFER || peer->dialled) {
        return NULL;
    } else if (message->offer->probe) {
        connection = probe_accept(peer->node, message, &why);
        if (!connection)
            outbound_reply_close(peer, message, FAILURE_REMOTE, why.text);
    } else {
        connection = take_unbound_end(listener, message->nonce, message->offer->has_worked);
        if (!connection)
            take_offer_for_unknown(peer, message, listener);
    }
    return connection;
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
            attach_receiver(connection, peer);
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
