#include "tests/simulation/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TIMERS_MAX = 1 << 16,
    STORE_BYTES = 128 << 20,
    STORE_ALIGNMENT = 64,
};

struct world world;

static uint64_t dice;
/* A binary heap, from index 1. */
static struct timer *timers[TIMERS_MAX];
static unsigned timer_count;
static _Alignas(STORE_ALIGNMENT) char store[STORE_BYTES];
static size_t store_used;

void world_begin(uint64_t seed)
{
    world.seed = dice = seed;
    world.now = SECOND;
    world.steps = 0;
    timer_count = 0;
    store_used = 0;
}

void *world_alloc(size_t size)
{
    require(size <= STORE_BYTES - store_used, "the simulation is out of memory");
    void *memory = memset(store + store_used, 0, size);
    store_used += (size + STORE_ALIGNMENT - 1) / STORE_ALIGNMENT * STORE_ALIGNMENT;
    return memory;
}

static void put(struct timer *timer, unsigned place)
{
    timers[place] = timer;
    timer->place = place;
}

static void settle(struct timer *timer, unsigned place)
{
    for (; place > 1 && timer->at < timers[place / 2]->at; place /= 2)
        put(timers[place / 2], place);
    for (unsigned child; (child = 2 * place) <= timer_count; place = child) {
        child += child < timer_count && timers[child + 1]->at < timers[child]->at;
        if (timers[child]->at >= timer->at)
            break;
        put(timers[child], place);
    }
    put(timer, place);
}

void timer_set(struct timer *timer, uint64_t at)
{
    if (at == NEVER || (timer->place && timer->at <= at))
        return;
    require(timer_count + 1 < TIMERS_MAX, "the simulation is out of timers");
    timer->at = at > world.now ? at : world.now;
    settle(timer, timer->place ? timer->place : ++timer_count);
}

void timer_cancel(struct timer *timer)
{
    if (!timer->place)
        return;
    struct timer *last = timers[timer_count--];
    if (last != timer)
        settle(last, timer->place);
    timer->place = 0;
}

bool world_step(uint64_t limit)
{
    if (!timer_count || timers[1]->at > limit) {
        world.now = limit;
        return false;
    }
    struct timer *timer = timers[1];
    timer_cancel(timer);
    world.now = timer->at;
    world.steps++;
    world.tally.steps++;
    world.tally.digest += world.now * world.steps;
    timer->fire(timer);
    return true;
}

/* SplitMix64. */
static uint64_t roll(void)
{
    uint64_t value = dice += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

uint64_t pick(uint64_t least, uint64_t most)
{
    return least + (uint64_t)((__uint128_t)roll() * (most - least + 1) >> 64);
}

uint64_t pick_scale(uint64_t least, uint64_t most)
{
    uint64_t halvings = pick(0, (unsigned)(__builtin_clzll(least | 1) - __builtin_clzll(most | 1)));
    uint64_t top = most >> halvings > least ? most >> halvings : least;
    return pick(top / 2 > least ? top / 2 : least, top);
}

bool one_in(uint64_t chances)
{
    return chances && pick(1, chances) == 1;
}

void pick_bytes(void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t value = roll();
        memcpy((char *)bytes + at, &value, size - at < sizeof value ? size - at : sizeof value);
    }
}

void trace_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%12.6f ", (double)world.now / SECOND);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "seed %" PRIu64 ", at %.6f s: ", world.seed, (double)world.now / SECOND);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}
