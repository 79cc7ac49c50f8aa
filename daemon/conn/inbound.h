/* What a peer's messages mean for a connection (proto/peer.proto). */
#pragma once

#include "daemon/peer/peer.h"

void inbound_receive(struct peer *peer, const Ferry__PeerMessage *message);
