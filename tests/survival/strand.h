/* One connection of a load. It lies in memory that the test and both ranks share. */
#pragma once

#include <stdatomic.h>

#include "tests/survival/load.h"

struct strand {
    enum strand_kind kind;
    enum side sending_side;
    unsigned rest_us;

    /* The test's. */
    atomic_bool stop;
    uint64_t mark;

    /* The receiver's. `listens` counts its handles, and is UINT_MAX after the last. */
    char handle[NET_HANDLE_SIZE];
    atomic_uint listens;
    _Atomic uint64_t posted, delivered;
    /* Between two deliveries. The test clears it. */
    _Atomic uint64_t longest_pause;
    /* The sender's: 0 until it has chosen how many receives there will be. */
    _Atomic uint64_t total;

    /* By side. */
    atomic_bool connected[2], failed[2];
    char error[2][1024];
};

/* In a rank: one end's whole life. */
void strand_run(struct strand *strand, enum side side, int device);
