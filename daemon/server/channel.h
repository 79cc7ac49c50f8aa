/* The platform's streams (platform.h) on libuv: frames in, frames out, and the death of a client.
 */
#pragma once

#include <uv.h>

#include "daemon/server/reports.h"
#include "daemon/server/reserve.h"

struct channels {
    uv_loop_t *loop;
    struct node *node;
    struct turns turns;
    struct reports reports;
    struct reserve reserve;
    struct list open, unflushed;
    /* Dials that failed at once, whose peers are yet to be told. */
    struct list failed;
};

/* These take the socket. */
void channel_accept_client(struct channels *channels, int socket, bool is_admin,
                           bool is_on_reserve);
/* It may turn out to be a data stream, and with `only_streams` it must. */
void channel_accept_peer(struct channels *channels, int socket, bool only_streams);
struct channel *channel_dial(struct channels *channels, const struct socket_address *address,
                             struct peer *peer);

void channel_send(struct channel *channel, const ProtobufCMessage *message, int fd);
/* Takes the query, and sends its answer as the client has room. */
void channel_report(struct channel *channel, struct query *query);
void channel_pause(struct channel *channel, bool paused);
bool channel_has_unread(struct channel *channel);
void channel_hang_up(struct channel *channel);

/* At the start of the loop's turn: brings the node some of what has come, a share from each party.
 */
void channels_serve(struct channels *channels);
/* At its end: sends what has been queued, and returns when there is more to serve. */
uint64_t channels_flush(struct channels *channels);
/* Hangs up on the clients that have held a descriptor of the reserve for long. */
void channels_free_reserve(struct channels *channels);
/* Hangs up on the clients that are not jobs. */
void channels_drop_visitors(struct channels *channels);
/* After a reload: hangs up on the peers whose key, or lack of one, is no longer allowed. */
void channels_apply_keys(struct channels *channels);
