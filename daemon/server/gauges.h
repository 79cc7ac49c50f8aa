/* Runs ferryd-gauge, which makes `ferryctl check`'s traffic as a job like any other. There is one
 * at a time, for one order. The control thread's. */
#pragma once

#include <uv.h>

#include "common/frame.h"
#include "daemon/admin/order.h"

/* It starts zeroed, apart from the first three. */
struct gauges {
    struct node *node;
    uv_loop_t *loop;
    const char *runtime_dir;

    /* NULL while there is none. */
    struct gauge *running;
    /* Those that are yet to be waited for. */
    struct list ended;
};

void gauges_start(struct gauges *gauges, const struct orderer *orderer, const Ferry__Order *order);
/* For each turn. */
void gauges_run(struct gauges *gauges);
/* Once the node has stopped and the loop has closed its handles: waits for them all. */
void gauges_stop(struct gauges *gauges);
