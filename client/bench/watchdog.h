/* Ends a benchmark that has failed or stalled, even inside a plugin's call. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    EXIT_USAGE = 2
};

/* Prints the reason and exits with status 1, running no destructors: a plugin's might hang. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
__attribute__((returns_nonnull)) void *allocate_or_fail(size_t count, size_t size);

/* From now on, fails once `timeout_ns` pass with no progress. */
void watchdog_start(uint64_t timeout_ns);
void watchdog_note_progress(void);
/* Counts as progress, and gives failures their context, as in "connecting". */
__attribute__((format(printf, 1, 2))) void watchdog_set_activity(const char *format, ...);
/* Also fails, without waiting for the timeout, if this socket's peer hangs up. -1 for none. */
void watchdog_watch_peer(int fd);
