/* Ranks: forked processes that each run one function as a job of one daemon. The harness owns
 * them. A rank sees the test's variables as they were when it started. */
#pragma once

#include "tests/integration/harness/ferryd.h"

struct rank {
    pid_t pid;
    int channel;
};

/* Two ranks that can talk to each other. The names only say what they usually do. */
struct pair {
    struct rank *sender, *receiver;
};

/* In the test's process. */
struct rank *rank_start(struct ferryd *ferryd, void (*body)(void));
struct pair pair_start(struct ferryd *near, void (*sender)(void), struct ferryd *far,
                       void (*receiver)(void));
/* These wait for the bodies to return, and fail the test if one failed. */
void rank_finish(struct rank *rank);
void pair_finish(struct pair pair);
void rank_run(struct ferryd *ferryd, void (*body)(void));
void pair_run(struct ferryd *near, void (*sender)(void), struct ferryd *far,
              void (*receiver)(void));
/* SIGKILL; returns once it is dead. */
void rank_kill(struct rank *rank);
void rank_kill_all(void);
/* Waits until the rank has called rank_pause or rank_announce. */
void rank_await(struct rank *rank);
void rank_resume(struct rank *rank);

/* In a rank, from one thread at a time. */
struct ferryd *own_ferryd(void);
void rank_announce(void);
/* Whether the test has called rank_resume, each call of which counts once. Does not wait. */
bool rank_is_resumed(void);
/* Announces, and waits for rank_resume. */
void rank_pause(void);
void partner_tell(const void *bytes, size_t size);
void partner_hear(void *bytes, size_t size);
/* Returns once both have called it. */
void partner_meet(void);
