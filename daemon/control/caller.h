/* Whoever is at the other end of admin.sock or ferry.sock. The host creates one for each socket. */
#pragma once

#include "common/frame.h"
#include "daemon/control/node.h"
#include "proto/local.pb-c.h"

struct caller {
    struct node *node;
    struct wire *wire;
    bool is_admin;
    /* From the kernel. The pid is 0, and the pidfd -1, if the process is not visible from here. */
    pid_t pid;
    uid_t uid;
    int pidfd;
    /* Set once it has said Hello. */
    struct job *job;
    struct ping *ping;
};

/* Copies `who`, whose pidfd stays the wire's. Returns NULL, having hung up, if it is refused. */
struct caller *caller_new(const struct caller *who);
/* The frame holds a Request. Its fds may be taken. */
void caller_receive(struct caller *caller, struct frame *frame);
/* Its socket has closed or its process has exited. The caller is freed, now or later. */
void caller_lost(struct caller *caller);
/* Tells it why, once all that it held is gone, and hangs up. */
void caller_dismiss(struct caller *caller, const char *why);

void caller_reply(struct caller *caller, const Ferry__Reply *reply, int fd);
/* For a job that has let go of everything. `why` may be NULL. */
void caller_free(struct caller *caller, const char *why);
