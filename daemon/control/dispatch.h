/* Where the platform brings what it hears from clients and peers. The control thread's. */
#pragma once

#include "daemon/admin/query.h"
#include "daemon/peer/peer.h"

/* The frame holds a Request. Its fds may be taken. Returns NULL, or a query whose answer the
 * platform is to build and send before it brings this client's next request. */
struct query *dispatch_request(struct local_client *client, struct frame *frame);
/* What came is no frame. The client is told, once all that it held is gone. */
void dispatch_garbage(struct local_client *client);
/* Its socket has closed, or its process has exited. */
void dispatch_client_lost(struct local_client *client);
void dispatch_peer_message(struct peer *peer, const Ferry__PeerMessage *message);
/* Hangs up on a client that is no job, having told it `why` unless that is NULL. */
void dispatch_dismissal(struct local_client *client, const char *why);
