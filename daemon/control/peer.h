/* A channel to another daemon. One that we dial serves our sending ends, and is dialled again for
 * as long as it has any. One that we accept serves receiving ends, and is gone when it closes. */
#pragma once

#include "daemon/control/node.h"
#include "proto/peer.pb-c.h"

struct peer {
    struct node *node;
    struct list in_node;
    struct list connections;
    bool dialled;
    struct socket_address address;
    char name[SOCKET_TEXT_SIZE];

    struct channel *channel;
    /* The agreed protocol version; 0 until it has greeted us. */
    uint32_t version;
    /* It dialled us, and has not yet presented a token. */
    bool unauthenticated;
    uint64_t opened_at, heard_at, spoke_at, dial_at, their_deadline;
    /* Why the last channel closed. */
    struct error lost;

    /* Pairs of NICs that have stopped answering (probe.h). */
    struct list bad_paths;
};

/* For the host. After peer_lost the host hears hang_up, and must not use the peer again. */
struct peer *peer_accept(struct node *node, struct channel *channel,
                         const struct socket_address *from);
void peer_receive(struct peer *peer, const Ferry__PeerMessage *message);
void peer_lost(struct peer *peer, const char *why);

/* Finds or makes the peer to dial at that address. */
struct peer *peer_at(struct node *node, const struct socket_address *address);
/* True if messages can be sent. If not, it dials when it is time to. */
bool peer_is_ready(struct peer *peer);
void peer_send(struct peer *peer, const Ferry__PeerMessage *message);
void peer_authenticate(struct peer *peer);

void peers_tick(struct node *node);
void peers_hang_up(struct node *node);
