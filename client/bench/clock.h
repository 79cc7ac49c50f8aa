/* Elapsed time, and the CPU time of this process and of its daemons. Plain values; any thread. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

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

/* Both return nanoseconds. */
uint64_t clock_read(clockid_t clock);
uint64_t clock_now(void);

/* Takes the argument of --watch. */
void cpu_watch_add(struct cpu_watch *watch, const char *pid);
struct cpu_time cpu_now(const struct cpu_watch *watch);
struct cpu_time cpu_since(const struct cpu_watch *watch, struct cpu_time start);
