/* Takes up RDMA NICs that appear, or become usable, while the daemon runs. The control thread's. */
#pragma once

#include <uv.h>

#include "daemon/node/node.h"

struct nic_scan {
    struct node *node;
    /* The node's. */
    struct discovery *known;
    /* Called once the node has the NIC. */
    void (*added)(struct nic_scan *scan, unsigned nic);
    /* The node has no RDMA NIC in use, but could have. Only a new node can change its fabric. */
    bool has_better_fabric;

    uv_timer_t timer;
    /* Of the devices in sysfs, as last seen. */
    uint64_t fingerprint;
    unsigned ticks_left, ticks_between;
    bool running;
    struct work_item item;
    struct discovery found;
};

/* The first three fields must be set. It goes on until the node stops. */
void nic_scan_start(struct nic_scan *scan, uv_loop_t *loop);
