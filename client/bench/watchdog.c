#include "client/bench/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"

#define TICK (250 * MILLISECOND)

static uint64_t timeout;
static atomic_bool progressed;
static atomic_int peer = -1;
static pthread_mutex_t activity_lock = PTHREAD_MUTEX_INITIALIZER;
static char activity[128];

void fail(const char *format, ...)
{
    char text[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&activity_lock);
    fflush(stdout);
    fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, activity, *activity ? ": " : "",
            text);
    _exit(EXIT_FAILURE);
}

void *allocate_or_fail(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

static bool peer_hung_up(void)
{
    struct pollfd watched = {.fd = peer, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0 && watched.fd == peer;
}

static void *watch(void *unused)
{
    (void)unused;
    for (uint64_t stalled = 0;;) {
        usleep(TICK / MICROSECOND);
        stalled = atomic_exchange(&progressed, false) ? 0 : stalled + TICK;
        if (stalled && peer_hung_up())
            fail("the other side ended early; see its output");
        if (stalled >= timeout)
            fail("no progress for %g s", (double)timeout / SECOND);
    }
    return NULL;
}

void watchdog_start(uint64_t timeout_ns)
{
    timeout = timeout_ns;
    pthread_t thread;
    int error = pthread_create(&thread, NULL, watch, NULL);
    if (error)
        fail("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
}

void watchdog_note_progress(void)
{
    atomic_store_explicit(&progressed, true, memory_order_relaxed);
}

void watchdog_set_activity(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&activity_lock);
    vsnprintf(activity, sizeof activity, format, arguments);
    pthread_mutex_unlock(&activity_lock);
    va_end(arguments);
    watchdog_note_progress();
}

void watchdog_watch_peer(int fd)
{
    peer = fd;
}
