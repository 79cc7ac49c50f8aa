/* A NIC's own counters of trouble. Reading them asks its firmware, and may block. Any thread. */
#pragma once

#include "common/topology/nic.h"

enum {
    NIC_COUNTERS_MAX = 40
};

/* Those that the NIC has, always in the same order. Plain values. */
struct nic_counters {
    unsigned count;
    struct nic_counter {
        char name[32];
        /* error, pause or congestion. */
        const char *kind;
        uint64_t value;
    } items[NIC_COUNTERS_MAX];
};

void nic_counters_read(struct nic_counters *counters, const struct nic_info *nic);
