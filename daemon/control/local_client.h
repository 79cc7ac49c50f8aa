/* Whoever is at the other end of admin.sock or ferry.sock. The host creates one for each socket. */
#pragma once

#include "common/frame.h"
#include "daemon/control/node.h"
#include "proto/local.pb-c.h"

struct local_client {
    struct node *node;
    struct channel *channel;
    bool is_admin;
    /* From the kernel. The pid is 0, and the pidfd -1, if the process is not visible from here. */
    pid_t pid;
    uid_t uid;
    int pidfd;
    /* Set once it has said Hello. */
    struct job *job;
    struct ping *ping;
};

/* Copies `who`, whose pidfd stays the channel's. Returns NULL, having hung up, if it is refused. */
struct local_client *local_client_new(const struct local_client *who);
/* The frame holds a Request. Its fds may be taken. */
void local_client_receive(struct local_client *client, struct frame *frame);
/* Its socket has closed or its process has exited. The caller is freed, now or later. */
void local_client_lost(struct local_client *client);
/* Tells it why, once all that it held is gone, and hangs up. */
void local_client_dismiss(struct local_client *client, const char *why);

void local_client_reply(struct local_client *client, const Ferry__Reply *reply, int fd);
/* For a job that has let go of everything. `why` may be NULL. */
void local_client_free(struct local_client *client, const char *why);
