/* Where the daemon may dial. A handle comes from a client, so its address is not trusted. Pure.
 *
 * With peers.allow = auto, a daemon that listens on loopback dials only loopback; any other dials
 * its own address, and unicast addresses that are neither loopback nor link-local. With
 * peers.ports = auto it dials its own port, or any unprivileged one if it listens on loopback or
 * lets the system choose its port. */
#pragma once

#include "daemon/node/node.h"

bool dial_is_allowed(const struct node *node, const struct socket_address *target,
                     struct error *why);
