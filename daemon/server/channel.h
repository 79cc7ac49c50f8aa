/* The platform's streams (platform.h) on libuv: frames in, frames out, and the death of a client.
 */
#pragma once

#include <uv.h>

#include "daemon/node/node.h"

struct channels {
    uv_loop_t *loop;
    struct node *node;
    struct list open;
    /* Dials that failed at once, whose peers are yet to be told. */
    struct list failed;
};

/* These take the socket. */
void channel_accept_client(struct channels *channels, int socket, bool is_admin);
void channel_accept_peer(struct channels *channels, int socket);
struct channel *channel_dial(struct channels *channels, const struct socket_address *address,
                             struct peer *peer);

void channel_send(struct channel *channel, const ProtobufCMessage *message, int fd);
void channel_pause(struct channel *channel, bool paused);
void channel_hang_up(struct channel *channel);

void channels_report_failures(struct channels *channels);
/* Hangs up on the clients that are not jobs. */
void channels_drop_visitors(struct channels *channels);
