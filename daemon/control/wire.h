/* The host's streams (host.h) on libuv: frames in, frames out, and the death of a caller. */
#pragma once

#include <uv.h>

#include "daemon/control/node.h"

struct wires {
    uv_loop_t *loop;
    struct node *node;
    struct list open;
    /* Dials that failed at once, whose peers are yet to be told. */
    struct list failed;
};

/* These take the socket. */
void wire_accept_caller(struct wires *wires, int socket, bool is_admin);
void wire_accept_peer(struct wires *wires, int socket);
struct wire *wire_dial(struct wires *wires, const struct socket_address *address,
                       struct peer *peer);

void wire_send(struct wire *wire, const ProtobufCMessage *message, int fd);
void wire_pause(struct wire *wire, bool paused);
void wire_hang_up(struct wire *wire);

void wires_report_failures(struct wires *wires);
/* Hangs up on the callers that are not jobs. */
void wires_drop_visitors(struct wires *wires);
