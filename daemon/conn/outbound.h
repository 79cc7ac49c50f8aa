/* The messages that a connection sends to its peer (proto/peer.proto). */
#pragma once

#include "daemon/conn/connection.h"

/* Begins a new epoch. */
void outbound_offer(struct connection *connection, const char *backend);
void outbound_answer(struct connection *connection);
void outbound_confirm(struct connection *connection);
/* `suspect` is the plan's rail that stopped answering, or -1. */
void outbound_reset(struct connection *connection, const char *cause, int suspect);
void outbound_close(struct connection *connection);
void outbound_closed(struct connection *connection);

/* Replies to a message for which there is no connection. */
void outbound_reply_reset(struct peer *peer, const Ferry__PeerMessage *received, const char *cause);
void outbound_reply_wait(struct peer *peer, const Ferry__PeerMessage *received);
void outbound_reply_close(struct peer *peer, const Ferry__PeerMessage *received,
                          enum failure failure, const char *cause);
void outbound_reply_closed(struct peer *peer, const Ferry__PeerMessage *received);
