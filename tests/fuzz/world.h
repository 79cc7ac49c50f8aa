/* A real node with two NICs and two workers, in one thread and on a clock of its own. What it dials
 * at KNOWN_PORT is itself; other ports accept, and say only what the fuzzer has them say. */
#pragma once

#include "daemon/base/alloc.h"
#include "daemon/control/caller.h"
#include "daemon/control/peer.h"
#include "tests/fuzz/input.h"

struct wire {
    struct list in_world, inbox;
    /* NULL once the node has hung up. */
    struct caller *caller;
    struct peer *peer;
    struct wire *far;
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

/* Wires last until world_stop. */
struct wire *world_call(uid_t uid, bool is_admin);
struct wire *world_visit(void);
/* Does nothing if the node has hung up. The fds stay the caller's. */
void world_request(struct wire *wire, const Ferry__Request *request, const int *fds,
                   unsigned fd_count);
