/* A real node with two NICs and two workers, in one thread and on a clock of its own. What it dials
 * at KNOWN_PORT is itself; other ports accept, and say only what the fuzzer has them say. */
#pragma once

#include "daemon/base/alloc.h"
#include "daemon/control/dispatch.h"
#include "tests/fuzz/input.h"

struct channel {
    struct list in_world, inbox;
    /* NULL once the node has hung up. */
    struct local_client *client;
    struct peer *peer;
    struct channel *far;
    bool paused;
};

extern struct node world;

void world_start(void);
/* Lets time pass, and runs the node until it has nothing to do. */
void world_run(uint64_t duration);
/* Aborts unless the node stops and lets go of everything. */
void world_stop(void);
/* Time enough for some retry or deadline, or none. */
uint64_t world_choose_pause(struct input *input);

/* Channels last until world_stop. */
struct channel *world_call(uid_t uid, bool is_admin);
struct channel *world_visit(void);
/* Does nothing if the node has hung up. The fds stay the caller's. */
void world_request(struct channel *channel, const Ferry__Request *request, const int *fds,
                   unsigned fd_count);
