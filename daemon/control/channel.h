/* The host's streams (host.h) on libuv: frames in, frames out, and the death of a caller. */
#pragma once

#include <uv.h>

#include "daemon/control/node.h"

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
/* Hangs up on the callers that are not jobs. */
void channels_drop_visitors(struct channels *channels);
