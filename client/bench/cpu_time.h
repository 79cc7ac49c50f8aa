/* The CPU time of this process and of its daemons. Plain values; any thread. */
#pragma once

#include "common/clock.h"
#include "common/json.h"

enum {
    CPU_WATCHED_MAX = 8
};

struct cpu_watch {
    unsigned count;
    clockid_t clocks[CPU_WATCHED_MAX];
};

/* Nanoseconds, user and system, of all threads. */
struct cpu_time {
    uint64_t own, watched;
};

/* Takes the argument of --watch. */
void cpu_watch_add(struct cpu_watch *watch, const char *pid);
struct cpu_time cpu_now(const struct cpu_watch *watch);
struct cpu_time cpu_since(const struct cpu_watch *watch, struct cpu_time start);
/* Puts seconds, cpu_seconds and watched_cpu_seconds. */
void json_put_cost(json_object *object, uint64_t elapsed_ns, struct cpu_time cpu);
