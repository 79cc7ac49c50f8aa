/* Stand-ins for closefrom and pthread_cond_clockwait, which glibc 2.28 lacks. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* In a process of one thread. */
void close_from(int lowest);

/* Any thread. `until` is a time of clock_now(), and the result is false once it has passed. */
void cond_init_monotonic(pthread_cond_t *condition);
bool cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t until);
