#include "daemon/peer/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/node/events.h"
#include "daemon/peer/bad_paths.h"
#include "proto/version.h"

#define REDIAL_DELAY (20 * MILLISECOND)
/* To greet; and for a peer that dialled us, to present a token. */
#define GREETING_TIMEOUT (5 * SECOND)
#define TOKEN_TIMEOUT (10 * SECOND)

enum {
    /* So that a stranger cannot push all else out of the events. The rest are only counted. */
    REFUSALS_TOLD_EACH_SECOND = 8
};

static uint64_t address_key(const struct socket_address *address)
{
    uint64_t halves[2];
    memcpy(halves, &address->ip, sizeof halves);
    return ((halves[0] * 31 + halves[1]) * 65537 + address->port) | UINT64_C(1) << 63;
}

static bool is_at(const struct peer *peer, const struct socket_address *address)
{
    return peer->dialled && peer->address.port == address->port &&
           memcmp(&peer->address.ip, &address->ip, sizeof address->ip) == 0;
}

static struct peer *peer_new(struct node *node, const struct socket_address *address)
{
    struct peer *peer = NEW(struct peer);
    peer->node = node;
    peer->address = *address;
    socket_address_format(address, peer->name);
    list_append(&node->peers, &peer->in_node);
    return peer;
}

void peer_free(struct peer *peer)
{
    assert(!peer->channel && list_is_empty(&peer->connections));
    if (map_get(&peer->node->dialled, address_key(&peer->address)) == peer)
        map_remove(&peer->node->dialled, address_key(&peer->address));
    bad_paths_forget(peer);
    list_remove(&peer->in_woken);
    list_remove(&peer->in_node);
    free(peer);
}

struct peer *peer_at(struct node *node, const struct socket_address *address)
{
    struct peer *peer = map_get(&node->dialled, address_key(address));
    if (peer && is_at(peer, address))
        return peer;
    /* Two addresses with one key cost only a channel for each connection. */
    bool key_is_free = !peer;
    peer = peer_new(node, address);
    peer->dialled = true;
    if (key_is_free)
        map_put(&node->dialled, address_key(address), peer);
    return peer;
}

void peer_send(struct peer *peer, const Ferry__PeerMessage *message)
{
    if (peer->channel)
        peer->node->platform->send(peer->channel, &message->base, -1);
}

static void send_greeting(struct peer *peer)
{
    char address[SOCKET_TEXT_SIZE];
    Ferry__Greeting greeting = FERRY__GREETING__INIT;
    greeting.oldest_version = PEER_VERSION_OLDEST;
    greeting.newest_version = PEER_VERSION;
    greeting.release = (char *)FERRY_VERSION;
    greeting.address = socket_address_format(&peer->node->address, address);
    greeting.deadline_ms = node_deadline_ms(peer->node);
    greeting.heartbeat_ms = HEARTBEAT_PERIOD / MILLISECOND;
    Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
    message.kind_case = FERRY__PEER_MESSAGE__KIND_GREETING;
    message.greeting = &greeting;
    peer_send(peer, &message);
}

static void greet(struct peer *peer, struct channel *channel)
{
    peer->channel = channel;
    peer->serial = ++peer->node->last_channel;
    map_put(&peer->node->channels, peer->serial, peer);
    peer->opened_at = peer->heard_at = node_time_awake(peer->node);
    send_greeting(peer);
}

unsigned peer_key_to_try(const struct peer *peer)
{
    const struct cluster_keys *keys = &peer->node->settings.peers.keys;
    return keys->count ? peer->refusals % (keys->count + keys->allows_none) : 0;
}

void peer_take_key(struct peer *peer)
{
    peer->has_key = true;
    peer_authenticate(peer);
    send_greeting(peer);
}

void peer_dial_if_due(struct peer *peer)
{
    struct node *node = peer->node;
    if (!peer->channel && peer->dialled && !node->stopping && node_now(node) >= peer->dial_at)
        greet(peer, node->platform->dial(node->platform, &peer->address, peer));
}

void peer_dial_afresh(struct peer *peer)
{
    if (peer->channel && !peer_is_ready(peer) &&
        node_time_awake(peer->node) - peer->opened_at > HEARTBEAT_PERIOD)
        peer_lost(peer, "its daemon does not answer");
}

void peer_authenticate(struct peer *peer)
{
    peer->node->unauthenticated_count -= peer->unauthenticated;
    peer->unauthenticated = false;
}

struct peer *peer_accept(struct node *node, struct channel *channel,
                         const struct socket_address *from)
{
    /* The oldest makes room: refusing the newest would let silence lock real peers out. */
    if (node->unauthenticated_count >= node->settings.limits.strangers) {
        LIST_EACH (struct peer, oldest, &node->peers, in_node) {
            if (oldest->unauthenticated) {
                node->totals.limit_refusals++;
                peer_lost(oldest, "too many peers have presented no token (limits.strangers)");
                break;
            }
        }
    }
    struct peer *peer = peer_new(node, from);
    peer->unauthenticated = true;
    node->unauthenticated_count++;
    greet(peer, channel);
    return peer;
}

static void hang_up(struct peer *peer)
{
    if (peer->channel) {
        peer->node->platform->hang_up(peer->channel);
        map_remove(&peer->node->channels, peer->serial);
    }
    peer->channel = NULL;
    peer->refusals = peer->version ? 0 : peer->refusals;
    peer->version = 0;
    peer->has_key = false;
    peer->dial_at = node_now(peer->node) + REDIAL_DELAY;
    peer_authenticate(peer);
}

static void wake(struct peer *peer)
{
    list_ensure(&peer->node->woken_peers, &peer->in_woken);
}

/* A fault may have begun at any time before the next heartbeat was due. */
uint64_t peer_silence(const struct peer *peer)
{
    uint64_t now = node_time_awake(peer->node), due = peer->heard_at + peer->heartbeat_period;
    return peer_is_ready(peer) && now > due ? now - due : 0;
}

static void lose(struct peer *peer, enum error_code code, const char *why)
{
    error_set(&peer->loss.why, code, "%s", why);
    peer->loss.silence = peer_silence(peer);
    peer->loss.has_another_key = false;
    hang_up(peer);
    wake(peer);
}

void peer_lost(struct peer *peer, const char *why)
{
    lose(peer, ERROR_CHANNEL, why);
}

static void note_refusal(struct peer *peer, const char *why)
{
    struct node *node = peer->node;
    uint64_t second = node_now(node) / SECOND;
    char from[IP_TEXT_SIZE];
    node->refusals_told = node->refusals_second == second ? node->refusals_told + 1 : 0;
    node->refusals_second = second;
    if (node->refusals_told >= REFUSALS_TOLD_EACH_SECOND) {
        node->totals.errors[ERROR_KEY]++;
        return;
    }
    events_add(
        node, EVENT_REFUSED,
        &(struct event_subject){.peer = ip_format(&peer->address.ip, from), .code = ERROR_KEY},
        "a caller from %s was refused: %s (peers.key_file)", from, why);
}

void peer_refuse(struct peer *peer, const char *why)
{
    if (!peer->dialled)
        note_refusal(peer, why);
    peer->refusals++;
    peer_lost(peer, peer->node->settings.peers.keys.count
                        ? "its daemon hung up, and may not have this node's key (peers.key_file)"
                        : "its daemon closed the channel, and may want a key (peers.key_file)");
    peer->loss.has_another_key = peer_key_to_try(peer) != 0;
}

static uint64_t heartbeat_period(const struct node *node, const Ferry__Greeting *greeting)
{
    uint64_t deadline = node->settings.peers.deadline;
    uint64_t period =
        greeting->heartbeat_ms ? greeting->heartbeat_ms * MILLISECOND : deadline / 5 + SECOND;
    return period < deadline ? period : deadline;
}

static void take_greeting(struct peer *peer, const Ferry__Greeting *greeting)
{
    struct socket_address claimed;
    peer->version = version_agree(PEER_VERSION_OLDEST, PEER_VERSION, greeting->oldest_version,
                                  greeting->newest_version);
    peer->heartbeat_period = heartbeat_period(peer->node, greeting);
    if (!peer->dialled && socket_address_parse(greeting->address, &claimed))
        socket_address_format(&claimed, peer->name);
    if (!peer->version) {
        struct error why;
        error_set(&why, ERROR_VERSION,
                  "its ferryd (%.32s) speaks protocol versions %u to %u, but this one (%s) speaks "
                  "%d to %d; upgrade the older of the two",
                  greeting->release, greeting->oldest_version, greeting->newest_version,
                  FERRY_VERSION, PEER_VERSION_OLDEST, PEER_VERSION);
        lose(peer, why.code, why.text);
    }
    wake(peer);
}

bool peer_receive(struct peer *peer, const Ferry__PeerMessage *message)
{
    bool greets = message->kind_case == FERRY__PEER_MESSAGE__KIND_GREETING;
    peer->heard_at = node_time_awake(peer->node);
    if (greets == peer_is_ready(peer))
        peer_lost(peer, "the peer does not speak Ferry's protocol");
    else if (greets)
        take_greeting(peer, message->greeting);
    return !greets && peer_is_ready(peer);
}

static void beat(struct peer *peer, uint64_t now)
{
    if (peer->dialled && list_is_empty(&peer->connections) && !peer->errands &&
        (peer->node->stopping || node_now(peer->node) >= peer->needed_until)) {
        hang_up(peer);
        peer_free(peer);
    } else if (!peer->channel) {
        return;
    } else if (!peer->version && now - peer->opened_at > GREETING_TIMEOUT) {
        if (!peer->dialled && cluster_keys_required(&peer->node->settings.peers.keys))
            note_refusal(peer, "it showed no key in time");
        peer_lost(peer, "its daemon does not answer");
    } else if (peer->unauthenticated && now - peer->opened_at > TOKEN_TIMEOUT) {
        peer_lost(peer, "it presented no token");
    } else if (peer_silence(peer) + HEARTBEAT_PERIOD > peer->node->settings.peers.deadline) {
        peer_lost(peer, "its daemon has gone silent");
    } else if (peer->version) {
        Ferry__Heartbeat heartbeat = FERRY__HEARTBEAT__INIT;
        Ferry__PeerMessage message = FERRY__PEER_MESSAGE__INIT;
        message.kind_case = FERRY__PEER_MESSAGE__KIND_HEARTBEAT;
        message.heartbeat = &heartbeat;
        peer_send(peer, &message);
    }
}

void peers_beat(struct node *node)
{
    uint64_t now = node_time_awake(node);
    LIST_EACH (struct peer, peer, &node->peers, in_node)
        beat(peer, now);
}

void peers_hang_up(struct node *node)
{
    LIST_EACH (struct peer, peer, &node->peers, in_node)
        peer_lost(peer, "the daemon is stopping");
}
