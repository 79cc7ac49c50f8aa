/* One run of a daemon: its threads, and the host that its set-up logic sees. */
#pragma once

#include "tests/simulation/machine.h"

struct daemon {
    struct process process;
    struct platform platform;
    struct machine *machine;
    struct task control;
    struct list channels;
    bool has_port_news, told_to_stop;

    struct discovered_nic nics[CARDS_MAX];
    struct discovery discovery;
    struct node node;
};

/* It starts after the machine's downtime, and is followed by another when it ends. */
void daemon_start(struct machine *machine);
