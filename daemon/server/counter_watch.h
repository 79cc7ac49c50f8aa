/* Reads the NICs' own counters in the pool, once in each waits.window. The control thread's. */
#pragma once

#include "daemon/node/node.h"

enum {
    /* A rise is over so many readings. */
    READINGS_KEPT = 6
};

/* It starts zeroed, apart from its node. */
struct counter_watch {
    struct node *node;
    uint64_t read_at;
    unsigned readings;
    uint64_t earlier[NICS_MAX][READINGS_KEPT][NIC_COUNTERS_MAX];

    /* While it is running, the pool owns these. */
    bool running;
    struct work_item item;
    unsigned count;
    struct nic_info nics[NICS_MAX];
    struct nic_counters read[NICS_MAX];
};

/* For each turn. */
void counter_watch_run(struct counter_watch *watch);
