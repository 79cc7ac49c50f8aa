/* What the set-up logic needs from the world. server.c gives it on libuv, and a simulation can give
 * it instead. The control thread's. None of these calls back before it returns. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/topology/address.h"
#include "daemon/base/mailbox.h"

struct peer;
/* A stream to a caller or a peer. The host owns it; it is valid until hang_up. */
struct wire;

/* Work that may block. `work` runs on another thread, and then `done` on the control thread. */
struct chore {
    void (*work)(struct chore *chore);
    void (*done)(struct chore *chore);
};

struct host {
    uint64_t (*now)(struct host *host);
    void (*random)(struct host *host, void *bytes, size_t size);
    void (*offload)(struct host *host, struct chore *chore);
    /* What comes of it goes to peer_receive and peer_lost. */
    struct wire *(*dial)(struct host *host, const struct socket_address *address,
                         struct peer *peer);
    /* `fd` may be -1, and stays the caller's. */
    void (*send)(struct wire *wire, const ProtobufCMessage *message, int fd);
    /* No message is delivered from a paused wire. */
    void (*pause)(struct wire *wire, bool paused);
    void (*hang_up)(struct wire *wire);
    /* So that a restart does not end a drain. */
    void (*remember_drain)(struct host *host, bool draining);
};
