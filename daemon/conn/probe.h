/* A probe is a connection with no ring, which shows whether one pair of NICs answers. Probes find
 * out when a failed rail is repaired, and serve `ferryctl ping`. */
#pragma once

#include "daemon/conn/connection.h"

/* Begins in the next turn. The caller sets the probe's `done`. */
struct probe *probe_start(struct peer *peer, unsigned nic, uint64_t guid, unsigned port);
struct connection *probe_accept(struct node *node, const Ferry__PeerMessage *offer,
                                struct error *why);
/* Tries each of the peer's bad paths. When one answers, the connections that it lost move back. */
void probe_bad_paths(struct peer *peer);
