/* Threads for the verbs calls that block. A firmware command takes about a millisecond, and
 * resolving a dead neighbour a second. Threads are added as they are needed, so that one slow
 * command does not hold up the next. */
#pragma once

#include "common/error.h"
#include "common/list.h"

/* Embedded in what it works on. */
struct verbs_command {
    struct list in_line;
    void (*run)(struct verbs_command *command);
};

/* One thread at a time, and never a worker: new threads would inherit its cores. */
bool verbs_commands_start(struct error *why);
void verbs_commands_stop(void);

/* Any thread. `run` may dispose of the command. */
void verbs_command_submit(struct verbs_command *command, void (*run)(struct verbs_command *));
/* Returns when none is waiting or running. */
void verbs_commands_wait(void);
