/* What the set-up logic needs from the world. server.c gives it on libuv, and a simulation can give
 * it instead. The control thread's. None of these calls back before it returns. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <sys/types.h>

#include "common/topology/address.h"
#include "daemon/base/mailbox.h"
#include "proto/admin.pb-c.h"

struct drain;
struct local_client;
struct orderer;
struct peer;
/* A stream to a client or a peer. The platform owns it; it is valid until hang_up. */
struct channel;

/* Work that may block. `work` runs on another thread, and then `done` on the control thread. */
struct work_item {
    void (*work)(struct work_item *item);
    void (*done)(struct work_item *item);
    /* Whose share of the threads it takes; NULL for the daemon's own. */
    const uid_t *user;
};

struct platform {
    uint64_t (*now)(struct platform *platform);
    void (*random)(struct platform *platform, void *bytes, size_t size);
    void (*offload)(struct platform *platform, struct work_item *item);
    /* What comes of it goes to dispatch_peer_message and peer_lost. */
    struct channel *(*dial)(struct platform *platform, const struct socket_address *address,
                            struct peer *peer);
    /* `fd` may be -1, and stays the caller's. */
    void (*send)(struct channel *channel, const ProtobufCMessage *message, int fd);
    /* No message is delivered from a paused channel. */
    void (*pause)(struct channel *channel, bool paused);
    /* Of a client's: it has yet to read something that was sent to it. */
    bool (*has_unread)(struct channel *channel);
    void (*hang_up)(struct channel *channel);
    /* So that a restart does not end a drain. `nic` is NULL for the node's. May be NULL. */
    void (*remember_drain)(struct platform *platform, const char *nic, const struct drain *drain);
    /* Reads the settings again, and notes the outcome in the node. May be NULL. */
    void (*reload)(struct platform *platform);
    /* Brings the node's LACK_FDS up to date. May be NULL. */
    void (*count_fds)(struct platform *platform);
    /* As threads_starved. May be NULL. */
    uint64_t (*workers_starved)(struct platform *platform);
    /* Answers from the history, now or later. May be NULL. */
    void (*recall)(struct platform *platform, struct local_client *client,
                   const Ferry__Recall *request);
    /* Carries out an order to listen or to send, and answers it now or later. May be NULL. */
    void (*gauge)(struct platform *platform, const struct orderer *orderer,
                  const Ferry__Order *order);
};
