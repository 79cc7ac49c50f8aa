/* Recent throughput of each NIC and job, from their byte counters. Starts zeroed. */
#pragma once

#include "client/ctl/output.h"
#include "proto/admin.pb-c.h"

enum {
    HISTORY_LENGTH = 120
};

struct series {
    /* A NIC's name, or empty for the job with this id. */
    char nic[80];
    uint64_t job;
    uint64_t sent, received;
    /* In bits a second, over the last interval. */
    double send_rate, receive_rate;
    /* The larger of the two, oldest first. */
    double peaks[HISTORY_LENGTH];
};

struct history {
    struct series *series;
    size_t count;
    uint32_t pid;
    uint64_t uptime_ms;
};

/* The report has status, NICs and jobs. What is no longer in it is forgotten. */
void history_record(struct history *history, const Ferry__Report *report);
/* NULL if it has none. */
const struct series *history_find(const struct history *history, const char *nic, uint64_t job);
void history_free(struct history *history);

/* The last `width` intervals, scaled to the highest of them. */
struct words sparkline(const struct series *series, int width, bool unicode);
