#include "daemon/control/handshake.h"

#include "daemon/control/offer.h"
#include "daemon/control/placement.h"
#include "daemon/control/probe.h"

enum {
    AVOIDED_MAX = 128
};

struct pair_messages {
    Ferry__Pair *list[AVOIDED_MAX], pairs[AVOIDED_MAX];
    struct rail_message rails[AVOIDED_MAX];
    size_t count;
};

struct lane_messages {
    Ferry__Lane *list[LANES_MAX], lanes[LANES_MAX];
};

static void add_pair(struct pair_messages *messages, unsigned sender_rail,
                     const struct rail *receiver)
{
    if (messages->count == AVOIDED_MAX)
        return;
    Ferry__Pair *pair = messages->list[messages->count] = &messages->pairs[messages->count];
    ferry__pair__init(pair);
    pair->sender_rail = sender_rail;
    pair->receiver = rail_to_message(receiver, &messages->rails[messages->count++]);
}

static void describe_lanes(struct lane_messages *messages, struct conn_epoch *epoch)
{
    for (unsigned i = 0; i < epoch->lane_count; i++) {
        struct fabric_address *address = &epoch->lanes[i].address;
        ferry__lane__init(messages->list[i] = &messages->lanes[i]);
        messages->lanes[i].id = epoch->lanes[i].id;
        messages->lanes[i].address = (ProtobufCBinaryData){address->length, address->bytes};
        messages->lanes[i].options = address->options;
    }
}

static Ferry__PeerMessage about(struct connection *connection, Ferry__PeerMessage__KindCase kind)
{
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    message.token = (ProtobufCBinaryData){TOKEN_SIZE, connection->token};
    message.nonce = connection->nonce;
    message.epoch = connection->epoch_number;
    message.kind_case = kind;
    return message;
}

static Ferry__PeerMessage in_reply_to(const Ferry__PeerMessage *received,
                                      Ferry__PeerMessage__KindCase kind)
{
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    message.token = received->token;
    message.nonce = received->nonce;
    message.epoch = received->epoch;
    message.kind_case = kind;
    return message;
}

static void set_epoch(struct connection *connection, uint32_t epoch)
{
    connection->epoch_number = epoch;
    if (connection->ring)
        SHARED_SET(connection->ring->epoch, epoch);
}

void handshake_offer(struct connection *connection)
{
    struct node *node = connection->node;
    struct rail_set own;
    unsigned nics[NICS_MAX];
    struct rail_message rails[NICS_MAX];
    Ferry__Rail *list[NICS_MAX];
    struct pair_messages avoid;
    avoid.count = 0;
    offer_own_rails(connection, &own, nics);
    for (unsigned i = 0; i < own.count; i++) {
        list[i] = rail_to_message(&own.rails[i], &rails[i]);
        LIST_EACH (struct bad_path, path, &connection->peer->bad_paths, in_peer)
            if (path->nic == nics[i] && !connection->probe)
                add_pair(&avoid, i, &path->remote);
    }

    Ferry__Offer offer = FERRY__OFFER__INIT;
    offer.incarnation = connection->peer_incarnation;
    offer.fabric = node->nics[0].info.kind;
    offer.backend = node->nics[0].fabric->traits.backend;
    offer.n_rails = own.count;
    offer.rails = list;
    offer.device_rails = own.device_count;
    offer.n_avoid = avoid.count;
    offer.avoid = avoid.list;
    offer.lanes_per_rail = connection->probe ? 1 : placement_lanes_per_rail(node);
    offer.order = connection->job->order;
    offer.traffic_class = connection->traffic_class;
    offer.has_worked = connection->has_worked;
    offer.probe = connection->probe != NULL;
    offer.probe_nic = connection->probe ? &connection->probe->remote_key : NULL;

    set_epoch(connection, connection->epoch_number + 1);
    Ferry__PeerMessage message = about(connection, FERRY__PEER_MESSAGE__KIND_OFFER);
    message.offer = &offer;
    peer_send(connection->peer, &message);
    connection->offered = true;
}

void handshake_answer(struct connection *connection)
{
    const struct plan *plan = connection->plan;
    struct rail own[2 * RAILS_MAX];
    struct pair_messages pairs;
    struct lane_messages lanes;
    pairs.count = 0;
    for (unsigned i = 0; i < plan->rail_count + plan->details->missing_count; i++) {
        const struct planned_rail *rail =
            i < plan->rail_count ? &plan->rails[i] : &plan->details->missing[i - plan->rail_count];
        own[i] = rail_of_nic(&connection->node->nics[rail->nic]);
        add_pair(&pairs, rail->offered, &own[i]);
    }
    describe_lanes(&lanes, connection->epoch);

    Ferry__Answer answer = FERRY__ANSWER__INIT;
    answer.incarnation = connection->node->incarnation;
    answer.delivered = plan->delivered;
    answer.cookie = plan->cookie;
    answer.n_pairs = plan->rail_count;
    answer.pairs = pairs.list;
    answer.n_missing = plan->details->missing_count;
    answer.missing = pairs.list + plan->rail_count;
    answer.n_lanes = plan->lane_count;
    answer.lanes = lanes.list;
    Ferry__PeerMessage message = about(connection, FERRY__PEER_MESSAGE__KIND_ANSWER);
    message.answer = &answer;
    peer_send(connection->peer, &message);
}

void handshake_confirm(struct connection *connection)
{
    struct lane_messages lanes;
    describe_lanes(&lanes, connection->epoch);
    Ferry__Confirm confirm = FERRY__CONFIRM__INIT;
    confirm.n_lanes = connection->epoch->lane_count;
    confirm.lanes = lanes.list;
    Ferry__PeerMessage message = about(connection, FERRY__PEER_MESSAGE__KIND_CONFIRM);
    message.confirm = &confirm;
    peer_send(connection->peer, &message);
}

static void send_reset(struct peer *peer, Ferry__PeerMessage message, const char *cause,
                       int suspect)
{
    Ferry__Reset reset = FERRY__RESET__INIT;
    reset.cause = (char *)cause;
    reset.suspect = (uint32_t)(suspect + 1);
    message.reset = &reset;
    peer_send(peer, &message);
}

static void send_close(struct peer *peer, Ferry__PeerMessage message, Ferry__Close close,
                       enum failure failure, const char *cause)
{
    close.failure = failure;
    close.cause = (char *)cause;
    message.close = &close;
    peer_send(peer, &message);
}

static void send_closed(struct peer *peer, Ferry__PeerMessage message)
{
    Ferry__Closed closed = FERRY__CLOSED__INIT;
    message.closed = &closed;
    peer_send(peer, &message);
}

void handshake_reset(struct connection *connection, const char *cause, int suspect)
{
    if (connection->peer)
        send_reset(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_RESET), cause,
                   suspect);
}

void handshake_close(struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    Ferry__Close close = FERRY__CLOSE__INIT;
    close.delivered = teardown->delivered;
    close.incarnation = connection->peer_incarnation;
    send_close(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_CLOSE), close,
               teardown->peer_failure, teardown->told_to_peer.text);
}

void handshake_closed(struct connection *connection)
{
    send_closed(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_CLOSED));
}

static void refuse_offer(struct peer *peer, const Ferry__PeerMessage *message, enum failure failure,
                         const char *why)
{
    send_close(peer, in_reply_to(message, FERRY__PEER_MESSAGE__KIND_CLOSE),
               (Ferry__Close)FERRY__CLOSE__INIT, failure, why);
}

/* The receiver may be one that an earlier daemon held, and its job may yet tell us of it. */
static bool may_return(const struct node *node, uint64_t known_to)
{
    return known_to != node->incarnation &&
           node_now(node) - node->started_at < node->settings.peers.deadline;
}

static void take_close_for_unknown(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (peer->dialled || !may_return(peer->node, message->close->incarnation))
        send_closed(peer, in_reply_to(message, FERRY__PEER_MESSAGE__KIND_CLOSED));
}

static void take_offer_for_unknown(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (may_return(peer->node, message->offer->incarnation))
        send_reset(peer, in_reply_to(message, FERRY__PEER_MESSAGE__KIND_RESET),
                   "the peer's daemon was restarted, and the job there has not come back", -1);
    else
        refuse_offer(peer, message, FAILURE_REMOTE,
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
    set_epoch(connection, message->epoch);
    if (connection->teardown) {
        connection->teardown->close_sent = connection->teardown->peer_done = false;
        return;
    }
    if (connection_is_working(connection))
        connection_trouble(connection, -1, false, "");
    connection->traffic_class = message->offer->traffic_class;
    connection->peer_has_worked = message->offer->has_worked;

    struct fault fault = {.rail = -1};
    struct plan *plan = offer_to_plan(connection, message->offer, &fault.failure, &fault.why);
    connection_replan(connection, plan);
    if (!plan)
        trouble_report(connection, &fault);
}

static void take_answer(struct connection *connection, const Ferry__Answer *answer)
{
    struct plan *plan = answer_to_plan(connection, answer);
    if (!plan) {
        const char *why = "the receiver's answer was not valid";
        connection_end(connection, FAILURE_SYSTEM, why, FAILURE_SYSTEM, why);
        return;
    }
    connection->peer_incarnation = answer->incarnation;
    if (connection->ring)
        SHARED_SET(connection->ring->peer_incarnation, answer->incarnation);
    else
        connection->probe->remote = plan->rails[0].remote;
    for (unsigned i = 0; i < plan->details->missing_count; i++)
        paths_suspect(connection->peer, &plan->details->missing[i]);
    connection_replan(connection, plan);
}

static void take_confirm(struct connection *connection, const Ferry__Confirm *confirm)
{
    if (!connection->epoch || connection->abandoned || connection->stage != STAGE_ANSWERED ||
        plan_take_lanes(connection->plan, confirm->lanes, confirm->n_lanes))
        return;
    const char *why = "the sender's confirmation was not valid";
    connection_end(connection, FAILURE_SYSTEM, why, FAILURE_SYSTEM, why);
}

static void take_close(struct connection *connection, const Ferry__Close *close)
{
    struct error why;
    error_set(&why, ERROR_PEER_CLOSED, "the peer says: %s", close->cause);
    enum failure failure = close->failure == FAILURE_USAGE ? FAILURE_USAGE : FAILURE_REMOTE;
    connection_end(connection, failure, why.text, FAILURE_REMOTE, "it has closed");
    connection->teardown->peer_closed = true;
    connection->teardown->peer_done = false;
    if (connection->sends && !connection->teardown->settled)
        connection->teardown->delivered = close->delivered;
}

static void receive_as_sender(struct connection *connection, const Ferry__PeerMessage *message)
{
    if (message->epoch != connection->epoch_number || !connection->offered || connection->teardown)
        return;
    if (message->kind_case == FERRY__PEER_MESSAGE__KIND_ANSWER && !connection->epoch) {
        take_answer(connection, message->answer);
    } else if (message->kind_case == FERRY__PEER_MESSAGE__KIND_RESET) {
        uint32_t suspect = message->reset->suspect;
        connection_trouble(connection, suspect <= RAILS_MAX ? (int)suspect - 1 : -1, suspect,
                           message->reset->cause);
    }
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
        refuse_offer(peer, message, FAILURE_USAGE, "another sender has used this handle already");
    else if (is_offer && !message->offer->probe)
        take_offer_for_unknown(peer, message);
    else if (is_offer && (connection = probe_accept(peer->node, message, &why)))
        return connection;
    else if (is_offer)
        refuse_offer(peer, message, FAILURE_REMOTE, why.text);
    return NULL;
}

void handshake_receive(struct peer *peer, const Ferry__PeerMessage *message)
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
    connection_advance(connection);
}
