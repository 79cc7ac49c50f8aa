/* The measurements. Main thread; failures end the program. Only the first side's result is whole.
 */
#pragma once

#include "client/bench/session.h"

#define WARM_UP_MAX (200 * MILLISECOND)

/* Of the timed part alone. */
struct measurement {
    /* Messages, or registrations. */
    uint64_t count;
    uint64_t elapsed_ns;
    /* Half a round trip; only for latency. */
    uint64_t median_ns, p99_ns;
    /* Both sides together. */
    struct cpu_time cpu;
};

/* What one process saw of a run. It crosses the channel as it is. */
struct tally {
    uint64_t sent, received, elapsed_ns;
    struct cpu_time cpu;
};

/* Adds the other process's tally to this one's. A run lasts until its slower side is done. */
struct measurement tallies_combine(const struct session *session, struct tally own);

struct measurement measure_latency(struct session *session, size_t size);
struct measurement measure_bandwidth(struct session *session, size_t size);
/* Registers and releases ranges inside a live registration. */
struct measurement measure_registration(const struct session *session);
/* Holds the connections open and calls nothing. */
struct measurement measure_idle(const struct session *session);
