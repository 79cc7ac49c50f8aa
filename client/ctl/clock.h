/* Time in milliseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

enum {
    NS_PER_MS = 1000000
};

/* CLOCK_MONOTONIC or CLOCK_REALTIME. */
static inline uint64_t now_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
}

static inline void sleep_ms(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * NS_PER_MS}, NULL);
}
