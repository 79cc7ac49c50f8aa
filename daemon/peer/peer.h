/* A channel to another daemon. One that we dial serves our sending ends, and is dialled again for
 * as long as it has any. One that we accept serves receiving ends, and is gone when it closes. */
#pragma once

#include "daemon/node/node.h"
#include "proto/peer.pb-c.h"

struct peer {
    struct node *node;
    struct list in_node;
    struct list connections;
    bool dialled;
    struct socket_address address;
    char name[SOCKET_TEXT_SIZE];

    struct channel *channel;
    /* Its key in node->channels, which is new for each channel. */
    uint64_t serial;
    /* The agreed protocol version; 0 until it has greeted us. */
    uint32_t version;
    /* It dialled us, and has not yet presented a token. */
    bool unauthenticated;
    /* Its channel has a key. A dialler tries the next of its keys each time that it is refused. */
    bool has_key;
    unsigned refusals;
    /* A dialled one with no connection is kept while it has errands, and then until that time
     * or until the client of the last one goes. */
    unsigned errands;
    uint64_t needed_until;
    const struct local_client *needed_by;
    /* By node_time_awake. */
    uint64_t opened_at, heard_at;
    uint64_t dial_at, heartbeat_period;
    /* Set from when a channel closes until the connections have been told. */
    struct channel_loss {
        struct error why;
        /* For how long the peer had certainly been unreachable. */
        uint64_t silence;
        /* It was refused, but not every key has been tried. */
        bool has_another_key;
    } loss;
    struct list in_woken;

    /* Pairs of NICs that have stopped answering (bad_paths.h). */
    struct list bad_paths;
};

struct peer *peer_accept(struct node *node, struct channel *channel,
                         const struct socket_address *from);
/* Finds or makes the peer to dial at that address. */
struct peer *peer_at(struct node *node, const struct socket_address *address);
/* It has no channel and no connection. */
void peer_free(struct peer *peer);

/* True if the message is not about the channel itself, and so is for a connection. */
bool peer_receive(struct peer *peer, const Ferry__PeerMessage *message);
/* Hangs up. The platform must not use the peer again through that channel. */
void peer_lost(struct peer *peer, const char *why);
void peer_dial_if_due(struct peer *peer);
/* Gives up a dial that is waiting, since TCP may have backed off. */
void peer_dial_afresh(struct peer *peer);
/* Drops the message if the channel has closed. */
void peer_send(struct peer *peer, const Ferry__PeerMessage *message);
/* An index into the cluster's keys; one beyond them stands for none. */
unsigned peer_key_to_try(const struct peer *peer);
/* Its handshake is done, so it is greeted again. */
void peer_take_key(struct peer *peer);
/* Hangs up, since the two share no key. */
void peer_refuse(struct peer *peer, const char *why);
/* It has presented a token. */
void peer_authenticate(struct peer *peer);

/* For how long it has certainly been unreachable, though its channel is open. */
uint64_t peer_silence(const struct peer *peer);

/* Sends heartbeats, gives up on silent peers, and frees those that no connection needs. */
void peers_beat(struct node *node);
void peers_hang_up(struct node *node);

static inline bool peer_is_ready(const struct peer *peer)
{
    return peer->version;
}
