/* ferry-bench's command line. Plain values, which point into argv. */
#pragma once

#include <stdbool.h>

#include "client/bench/cpu_time.h"
#include "client/bench/parse.h"

enum {
    CONNECTIONS_MAX = 4096,
    IDLE_CONNECTIONS_MAX = 1000000,
};

enum test {
    TEST_LATENCY = 1 << 0,
    TEST_BANDWIDTH = 1 << 1,
    TEST_REGISTRATION = 1 << 2,
    TEST_IDLE = 1 << 3,
    TEST_PUT = 1 << 4,
};

enum mode {
    MODE_THREAD,
    MODE_FORK,
    MODE_LISTEN,
    MODE_CONNECT,
};

enum checks {
    CHECK_STAMPS,
    CHECK_ALL,
    CHECK_ONLY_LENGTHS,
};

/* What both sides must agree on. The first side sends it as it is, so it has no padding. */
struct plan {
    struct size_list sizes;
    uint64_t duration_ns;
    uint32_t tests, window, connections, idle_connections, checks, private_memory;
};

struct options {
    struct plan plan;
    enum mode mode;
    /* For MODE_LISTEN and MODE_CONNECT. */
    const char *address;
    /* NULL for Ferry's. */
    const char *plugin;
    const char *second_runtime_dir;
    /* 0 for the newest. */
    int abi;
    int device;
    uint64_t timeout_ns;
    struct cpu_watch watch;
    bool json;
};

/* Exits on wrong usage, --help and --version. */
void options_parse(struct options *options, int argc, char **argv);
bool plan_is_valid(const struct plan *plan);
