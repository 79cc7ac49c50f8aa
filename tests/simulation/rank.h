/* A job's process: the real client library, on a simulated socket and clock. It never blocks, so
 * side.c takes the place of client.c, which waits. */
#pragma once

#include "client/lib/objects.h"
#include "tests/simulation/machine.h"

/* What a rank does besides its streams, whenever it runs. */
struct activity {
    void (*run)(struct activity *activity);
};

/* Set what is above the gap before its first step. */
struct rank {
    const char *job_class;
    enum write_order order;
    struct activity *activity;

    struct timer timer;
    struct machine *machine;
    struct list in_machine;
    pid_t pid;
    bool exited, suspended;

    struct client_platform platform;
    /* NULL until it first runs. */
    struct client *client;
    /* Its socket, and the daemon at the other end. */
    struct channel *channel;
    const struct process *daemon;
    /* Its ends of streams (stream.h). */
    struct list sides;
};

void ranks_begin(void);
/* Once no daemon runs. */
void ranks_end(void);
struct rank *rank_add(struct machine *machine);
/* Something may have changed. A rank polls, so it will soon see. */
void rank_wake(struct rank *rank);
/* Runs it inside one of a daemon's calls. */
void rank_run(struct rank *rank);
/* As by SIGSTOP and SIGCONT. */
void rank_suspend(struct rank *rank);
void rank_resume(struct rank *rank);
void rank_exit(struct rank *rank);

/* The index of the device that has a card for each bit. */
unsigned rank_device(struct rank *rank, unsigned cards);
/* What a job would keep of a GPU buffer. */
struct gpu_export *rank_export(const struct rank *rank, void *memory);
