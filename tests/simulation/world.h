/* The simulation's clock, dice and verdict. One thread runs everything, so a seed decides all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/clock.h"

/* Sums over seeds. */
struct tally {
    uint64_t seeds, steps, messages, bytes, bytes_from_gpus, flushes;
    uint64_t crashes, crashes_in_calls, restarts, freezes, outages, lost_rails, broken_links;
    uint64_t moved_addresses, channel_faults, shortages, pings, drains, aborts, job_deaths;
    uint64_t past_deadline, failed_ends, failovers, failbacks;
    uint64_t shadows_filled, refused_replays, truncations, suspensions, released_sends,
        closes_beside, quick_faults, signals, signals_in_doubt;
    /* Of every step's time, to show that a replay is exact. */
    uint64_t digest;
};

struct world {
    uint64_t seed, now, steps;
    bool tracing;
    struct tally tally;
};

extern struct world world;

/* A zeroed one is not set. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t at;
    unsigned place;
};

/* Forgets every timer and all that world_alloc gave out. */
void world_begin(uint64_t seed);
/* Fires the next timer. False, with the clock at `limit`, if none is due by then. */
bool world_step(uint64_t limit);
/* Zeroed memory that lasts until the next seed, so that stale pointers can be caught. */
__attribute__((returns_nonnull)) void *world_alloc(size_t size);
#define WORLD_NEW(type) ((type *)world_alloc(sizeof(type)))

/* Makes it fire at `at`, unless it is set to fire sooner. */
void timer_set(struct timer *timer, uint64_t at);
void timer_cancel(struct timer *timer);

/* Both bounds are included. */
uint64_t pick(uint64_t least, uint64_t most);
/* Each order of magnitude is about as likely as the next. */
uint64_t pick_scale(uint64_t least, uint64_t most);
/* Never, for 0. */
bool one_in(uint64_t chances);
void pick_bytes(void *bytes, size_t size);

__attribute__((format(printf, 1, 2))) void trace_line(const char *format, ...);
#define trace(...) (world.tracing ? trace_line(__VA_ARGS__) : (void)0)

/* Says which seed broke which invariant, and exits. */
__attribute__((format(printf, 1, 2))) _Noreturn void violation(const char *format, ...);
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

/* Declares the stand-in that the linker puts in a function's place (see meson.build). */
#define REPLACES(function) __typeof__(function) __wrap_##function, __real_##function
