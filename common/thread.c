#include "common/thread.h"

#include <signal.h>

#include "common/clock.h"

int thread_start_masked(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

void cond_init_monotonic(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t until)
{
    struct timespec limit = {(time_t)(until / SECOND), (long)(until % SECOND)};
    return pthread_cond_timedwait(condition, lock, &limit) == 0;
}
