/* Whoever is at the other end of admin.sock or ferry.sock. The platform creates one for each
 * socket. */
#pragma once

#include "common/frame.h"
#include "daemon/node/node.h"
#include "proto/local.pb-c.h"

struct local_client {
    struct node *node;
    struct channel *channel;
    bool is_admin;
    /* From the kernel. The pid is 0, and the pidfd -1, if the process is not visible from here. */
    pid_t pid;
    uid_t uid;
    int pidfd;
    /* The daemon had no descriptor to spare for it, so it may ask questions but not be a job. */
    bool is_on_reserve;
    /* Set once it has said Hello. */
    struct job *job;
    /* Where a request that is under way keeps this client, to reply to; closing it clears that. */
    struct local_client **awaited_at;
    struct list in_closed;
};

/* Copies `who`, whose pidfd stays the channel's. Returns NULL, having hung up, if it is refused. */
struct local_client *local_client_new(const struct local_client *who);
/* Whether the daemon has the descriptors for it to be a job. */
bool local_client_has_room(const struct local_client *client, bool resuming, struct error *why);
void local_client_reply(const struct local_client *client, const Ferry__Reply *reply, int fd);
void local_client_refuse(const struct local_client *client, const char *why);
/* For an answer that takes time. Nothing more is read from the client until it is released. */
void local_client_hold(struct local_client *client, struct local_client **at);
void local_client_release(struct local_client *client);
/* Hangs up, having told it `why` unless that is NULL. It is freed in the next turn. */
void local_client_close(struct local_client *client, const char *why);
void local_clients_free_closed(struct node *node);
