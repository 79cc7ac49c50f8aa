/* Lets the TCP fabric's streams in through the port in peers.listen. The control thread. */
#pragma once

#include "daemon/node/node.h"
#include "proto/stream.h"

/* Tells a TCP NIC's fabric where its peers are to dial. If `peer_listener` cannot be reached on
 * that NIC, `*listener` is a new socket there, on the same port; otherwise it is -1. */
bool stream_port_open(const struct nic *nic, int peer_listener, int *listener, struct error *why);
/* Gives the socket to the fabric that the hello names, or else closes it. */
void stream_port_admit(const struct node *node, int socket, const struct stream_frame *hello);
