/* What a check learns of the cluster. cluster_check.c owns it, and its steps fill it in. */
#pragma once

#include "client/ctl/errands.h"
#include "client/ctl/hosts.h"

struct host;

/* What was measured of some links: the tests by ping, and those of bandwidth. */
enum test {
    TEST_REACH,
    TEST_SPEED,
    TESTS,
};

/* A NIC that jobs would use. */
struct rail {
    struct host *host;
    const Ferry__Nic *nic;
    struct subnet subnet;
    /* The best of its links, or 0; and how many round trips that is of. */
    uint64_t bits_per_second, round_trip_ns;
    unsigned round_trips;
    /* For cluster_blame.c: its links that are not yet explained, and the bad ones among them. */
    unsigned tested, bad;
    bool is_blamed[TESTS];
    /* The best of its bad links, which speaks for them all. */
    const struct link *example[TESTS];
};

struct host {
    const char *name;
    char address[SOCKET_TEXT_SIZE];
    /* NULL if it did not answer. */
    Ferry__Report *report;
    struct rail *rails;
    size_t rail_count;
    /* A job had traffic there, so it got none of ours. */
    bool was_busy;
};

/* One test of two NICs. For bandwidth, it is that of the slower direction. */
struct link {
    struct rail *ends[2];
    uint64_t bits_per_second;
    /* NULL if it passed. */
    char *failure;
};

struct links {
    struct link *items;
    size_t count, capacity;
};

struct finding {
    /* node, nic or pair. */
    const char *blames;
    /* unreachable, unhealthy, differs, swapped, failed, slow or latency. */
    const char *kind;
    /* What does not apply is NULL. */
    const struct host *hosts[2];
    const struct rail *rails[2];
    char *text;
};

struct cluster {
    const struct invocation *call;
    struct errands errands;
    struct host *hosts;
    size_t count;
    /* Those that answered, and have a NIC. */
    struct host **able;
    size_t able_count;
    struct links links[TESTS];
    /* The medians, or 0. */
    uint64_t typical_bits_per_second, typical_round_trip_ns;
    struct finding *findings;
    size_t finding_count;
};

PRINTF_LIKE(3)
void add_finding(struct cluster *cluster, struct finding finding, const char *format, ...);
struct link *add_link(struct links *links, struct rail *one, struct rail *other);
/* NULL if it has none of that name. */
struct rail *rail_named(const struct host *host, const char *name);
/* The NIC of `host` that a job's connection from `rail` would reach. */
struct rail *partner_of(const struct rail *rail, const struct host *host);
/* Of the numbers that are not 0; the upper one of an even count. It sorts them. */
uint64_t median_of(uint64_t *numbers, size_t count);
void cluster_free(struct cluster *cluster);
