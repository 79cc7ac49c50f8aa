/* A connection's messages to and from its peer (proto/peer.proto). Sending does not advance it. */
#pragma once

#include "daemon/control/connection.h"

void handshake_receive(struct peer *peer, const Ferry__PeerMessage *message);

void handshake_offer(struct connection *connection);
void handshake_answer(struct connection *connection);
void handshake_confirm(struct connection *connection);
/* `suspect` is the plan's rail that stopped answering, or -1. */
void handshake_reset(struct connection *connection, const char *cause, int suspect);
void handshake_close(struct connection *connection);
void handshake_closed(struct connection *connection);
