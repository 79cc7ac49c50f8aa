#include "tests/integration/harness/check.h"

#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    EAGER_TURNS = 20,
    LONGEST_NAP_US = 2000,
};

void check_failed(const char *file, int line, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    _assert_true(false, text, file, line);
    abort();
}

int patience_ms(void)
{
    return getenv("FERRY_IN_GUEST") ? 120000 : 40000;
}

bool patience_lasts(struct patience *patience)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    if (!patience->turns++)
        patience->until = now_ms + patience_ms();
    if (patience->turns < EAGER_TURNS)
        sched_yield();
    else
        usleep(patience->turns < LONGEST_NAP_US ? patience->turns : LONGEST_NAP_US);
    return now_ms < patience->until;
}
