/* What an operating system gives a daemon: threads that sleep on files, memory, and death. */
#pragma once

#include "tests/simulation/world.h"

struct process {
    char name[8];
    bool dead;
    uint64_t frozen_until;
    /* If not 0, it is killed inside its Nth call to the world from now. */
    unsigned calls_to_live;
    /* What other processes do meanwhile: after each of its steps, and inside some of its calls. */
    void (*after_step)(struct process *process);
    void (*interrupt)(struct process *process);
    void (*killed)(struct process *process);
};

/* One of a process's threads, or a piece of work on one. */
struct task {
    struct timer timer;
    struct process *process;
    void (*run)(struct task *task);
};

/* NULL while no daemon's code runs. */
extern struct task *running;

void task_init(struct task *task, struct process *process, void (*run)(struct task *task));
/* Runs it after the short and uneven delay of a real scheduler. */
void task_wake(struct task *task);

/* Whatever a daemon calls in the world begins with this. It may not return. */
void process_may_be_interrupted(void);
/* Closes its files. Its heap is leaked. */
void process_kill(struct process *process);

/* A file of the running process that file_signal makes readable. */
int file_new_event(void);
void file_signal(int fd);
/* Whether it was readable, which it no longer is. */
bool file_take_signal(int fd);
/* Wakes the task once the file is readable. NULL stops that. */
void file_wait(int fd, struct task *task);
/* A job's memfd, and the memory behind one. */
int file_new_memory(void *memory);
char *file_memory(int fd);
/* What a process gets when it is sent a job's doorbell, or a memfd that maps to `memory`. */
int file_receive_bell(struct process *process, int doorbell);
int file_receive_memory(struct process *process, void *memory);

/* Page-aligned memory that lasts until the next seed. Its contents are undefined. */
void *pages_take(size_t size);

void processes_begin(void);
/* No process holds a file or a mapping, and unless one was killed, the heap is as it was. */
void processes_check_end(void);
