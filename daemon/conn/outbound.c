#include "daemon/conn/outbound.h"

#include "daemon/conn/offer.h"
#include "daemon/node/placement.h"
#include "daemon/peer/bad_paths.h"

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

static Ferry__Names *describe_own_end(struct scratch *scratch, const struct connection *connection)
{
    if (connection->probe)
        return NULL;
    struct process_name name = job_name(connection->job, connection->rank);
    Ferry__Names *names = SCRATCH_NEW(scratch, names);
    names->key = connection->job->key;
    names->process = name_to_message(scratch, &name);
    return names;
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

void outbound_offer(struct connection *connection, const char *backend)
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
            if (path->nic == nics[i] && !connection->probe &&
                (path->has_failed || !connection->needs_drained_nic))
                add_pair(&avoid, i, &path->remote);
    }

    Ferry__Offer offer = FERRY__OFFER__INIT;
    offer.incarnation = connection->peer_incarnation;
    offer.fabric = node->nics[0].info.kind;
    offer.backend = (char *)backend;
    offer.n_rails = own.count;
    offer.rails = list;
    offer.device_rails = own.device_count;
    offer.n_avoid = avoid.count;
    offer.avoid = avoid.list;
    offer.lanes_per_rail = connection->probe ? 1 : placement_lanes_per_rail(node);
    if (connection->recovery.active)
        offer.cause = connection->recovery.first_cause.text;
    offer.order = connection->job->order;
    offer.traffic_class = connection->traffic_class;
    offer.has_worked = connection->has_worked;
    offer.needs_any_rail = node_now(node) < connection->needs_any_rail_until;
    offer.truncates = connection->truncates;
    offer.probe = connection->probe != NULL;
    offer.probe_nic = connection->probe ? &connection->probe->remote_key : NULL;

    connection_set_epoch(connection, connection->epoch_number + 1);
    Ferry__PeerMessage message = about(connection, FERRY__PEER_MESSAGE__KIND_OFFER);
    struct scratch scratch = {0};
    offer.names = describe_own_end(&scratch, connection);
    message.offer = &offer;
    peer_send(connection->peer, &message);
    scratch_clear(&scratch);
}

void outbound_answer(struct connection *connection)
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
    answer.needs_any_rail = node_now(connection->node) < connection->needs_any_rail_until;
    answer.cookie = plan->cookie;
    answer.n_pairs = plan->rail_count;
    answer.pairs = pairs.list;
    answer.n_missing = plan->details->missing_count;
    answer.missing = pairs.list + plan->rail_count;
    answer.n_lanes = plan->lane_count;
    answer.lanes = lanes.list;
    Ferry__PeerMessage message = about(connection, FERRY__PEER_MESSAGE__KIND_ANSWER);
    struct scratch scratch = {0};
    answer.names = describe_own_end(&scratch, connection);
    message.answer = &answer;
    peer_send(connection->peer, &message);
    scratch_clear(&scratch);
}

void outbound_confirm(struct connection *connection)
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

void outbound_reset(struct connection *connection, const char *cause, int suspect)
{
    if (connection->peer)
        send_reset(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_RESET), cause,
                   suspect);
}

void outbound_close(struct connection *connection)
{
    const struct teardown *teardown = connection->teardown;
    Ferry__Close close = FERRY__CLOSE__INIT;
    close.delivered = teardown->delivered;
    close.incarnation = connection->peer_incarnation;
    close.has_worked = connection->has_worked;
    struct scratch scratch = {0};
    close.first_to_exit = name_to_message(&scratch, &teardown->told.who);
    close.killed = teardown->told.killed;
    close.by_job = !teardown->why.code;
    send_close(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_CLOSE), close,
               error_failure(teardown->why.code) == FAILURE_USAGE ? FAILURE_USAGE : FAILURE_REMOTE,
               teardown->told_to_peer);
    scratch_clear(&scratch);
}

void outbound_closed(struct connection *connection)
{
    send_closed(connection->peer, about(connection, FERRY__PEER_MESSAGE__KIND_CLOSED));
}

void outbound_reply_reset(struct peer *peer, const Ferry__PeerMessage *received, const char *cause)
{
    send_reset(peer, in_reply_to(received, FERRY__PEER_MESSAGE__KIND_RESET), cause, -1);
}

void outbound_reply_wait(struct peer *peer, const Ferry__PeerMessage *received)
{
    Ferry__PeerMessage message = in_reply_to(received, FERRY__PEER_MESSAGE__KIND_RESET);
    Ferry__Reset reset = FERRY__RESET__INIT;
    reset.cause = (char *)"the job there has not accepted this connection";
    reset.not_accepted_yet = true;
    message.reset = &reset;
    peer_send(peer, &message);
}

void outbound_reply_close(struct peer *peer, const Ferry__PeerMessage *received,
                          enum failure failure, const char *cause)
{
    send_close(peer, in_reply_to(received, FERRY__PEER_MESSAGE__KIND_CLOSE),
               (Ferry__Close)FERRY__CLOSE__INIT, failure, cause);
}

void outbound_reply_closed(struct peer *peer, const Ferry__PeerMessage *received)
{
    send_closed(peer, in_reply_to(received, FERRY__PEER_MESSAGE__KIND_CLOSED));
}
