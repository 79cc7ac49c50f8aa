/* Threads, within what glibc 2.28 has. Any thread may call these. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a thread that takes none of the process's signals. Returns an errno. */
int thread_start_masked(pthread_t *thread, void *(*run)(void *), void *argument);

/* `until` is a time of clock_now(), and the result is false once it has passed. */
void cond_init_monotonic(pthread_cond_t *condition);
bool cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t until);
