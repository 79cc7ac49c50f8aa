#include "daemon/engine/threads.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/topology/sysfs.h"
#include "daemon/engine/loop.h"

/* A yield that takes longer than this let another thread run: cores are short. */
#define SHARED_CORE_YIELD (3 * MICROSECOND)
/* One that takes longer than this met a thread that never yields back. Against that, sleeping is
 * quicker, because a thread that wakes may preempt. */
#define HOGGED_CORE_YIELD (1500 * MICROSECOND)
/* One that takes longer than this was no mere interrupt: someone has work for the core. */
#define WANTED_CORE_YIELD (100 * MICROSECOND)
#define SHARED_CORE_MEMORY (2 * MILLISECOND)
#define HOGGED_CORE_MEMORY (20 * MILLISECOND)
/* How long to poll between yields on a core that seems to be ours alone. */
#define YIELD_INTERVAL (20 * MICROSECOND)

struct thread {
    struct worker *worker;
    pthread_t id;
    struct message stop;
    bool stopping;
    uint64_t yield_at, shared_until, wanted_until, hogged_until;
    struct message poke;
    atomic_bool poked;
    _Atomic pid_t task;
    /* The control thread's. */
    uint64_t starved;
};

struct threads {
    unsigned count;
    struct thread *each[];
};

static void wait_until(struct worker *worker, uint64_t until)
{
    struct pollfd fds[WORKER_WAIT_FDS];
    unsigned count = worker_wait_fds(worker, fds);
    uint64_t left = until > worker->now ? until - worker->now : 0;
    struct timespec timeout = {(time_t)(left / SECOND), (long)(left % SECOND)};
    if (ppoll(fds, count, until == NEVER ? NULL : &timeout, NULL) <= 0)
        return;
    if (fds[0].revents)
        mailbox_woke(&worker->mailbox);
    if (fds[1].revents) {
        struct epoll_event edges[64];
        epoll_wait(worker->doorbells_fd, edges, COUNT_OF(edges), 0);
    }
}

static void yield(struct thread *thread)
{
    uint64_t before = clock_now();
    sched_yield();
    uint64_t after = clock_now();
    if (after - before > SHARED_CORE_YIELD)
        thread->shared_until = after + SHARED_CORE_MEMORY;
    if (after - before > WANTED_CORE_YIELD)
        thread->wanted_until = after + SHARED_CORE_MEMORY;
    if (after - before > HOGGED_CORE_YIELD)
        thread->hogged_until = after + HOGGED_CORE_MEMORY;
    thread->yield_at = after < thread->shared_until ? 0 : after + YIELD_INTERVAL;
}

/* A job that posted a moment ago is probably computing, and will soon be back. */
static bool should_sleep(const struct thread *thread, uint64_t idle)
{
    const struct worker *worker = thread->worker;
    const struct engine_options *options = &worker->engine->options;
    if (worker->now < thread->hogged_until)
        return idle >= YIELD_INTERVAL;
    return idle >= options->spin && (worker->now - worker->posted_at >= options->stay_awake ||
                                     worker->now < thread->wanted_until);
}

static void rest(struct thread *thread)
{
    struct worker *worker = thread->worker;
    uint64_t idle = worker->now - worker->active_at;
    if (should_sleep(thread, idle)) {
        uint64_t until = worker_prepare_sleep(worker);
        if (until)
            wait_until(worker, until);
        worker_woke(worker);
    } else if (worker->now >= thread->yield_at && worker->now >= thread->hogged_until &&
               (idle >= YIELD_INTERVAL || worker->now < thread->shared_until)) {
        yield(thread);
    }
}

static void *run(void *argument)
{
    struct thread *thread = argument;
    struct worker *worker = thread->worker;
    char name[16];
    snprintf(name, sizeof name, "ferry-worker%u", worker->index);
    pthread_setname_np(pthread_self(), name);
    worker->has_real_time = true;
    thread->task = (pid_t)syscall(SYS_gettid);

    while (!thread->stopping)
        if (!worker_turn(worker, clock_now()))
            rest(thread);
    return NULL;
}

static int start_thread(struct thread *thread, const cpu_set_t *cores)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (CPU_COUNT(cores))
        pthread_attr_setaffinity_np(&attributes, sizeof *cores, cores);
    int error = pthread_create(&thread->id, &attributes, run, thread);
    pthread_attr_destroy(&attributes);
    return error;
}

struct threads *threads_start(struct engine *engine, const cpu_set_t *cores, struct error *why)
{
    unsigned count = engine->options.worker_count;
    struct threads *threads = alloc_zeroed(1, sizeof *threads + count * sizeof(struct thread *));
    for (; threads->count < count; threads->count++) {
        struct thread *thread = threads->each[threads->count] = NEW(struct thread);
        thread->worker = engine->workers[threads->count];
        int error = start_thread(thread, &cores[threads->count]);
        if (error) {
            error_set(why, ERROR_SYSTEM, "cannot start a worker: %s",
                      error == EINVAL ? "engine.cores names a core that ferryd may not use"
                                      : strerror(error));
            free(thread);
            threads_stop(threads);
            return NULL;
        }
    }
    return threads;
}

static void note_stop(struct message *message)
{
    CONTAINER_OF(message, struct thread, stop)->stopping = true;
}

void threads_stop(struct threads *threads)
{
    for (unsigned i = 0; i < threads->count; i++) {
        struct thread *thread = threads->each[i];
        mailbox_post(&thread->worker->mailbox, &thread->stop, note_stop);
        pthread_join(thread->id, NULL);
        free(thread);
    }
    free(threads);
}

static void answer_poke(struct message *message)
{
    CONTAINER_OF(message, struct thread, poke)->poked = false;
}

bool threads_are_turning(struct threads *threads)
{
    bool turning = true;
    for (unsigned i = 0; i < threads->count; i++) {
        struct thread *thread = threads->each[i];
        if (atomic_exchange(&thread->poked, true))
            turning = false;
        else
            mailbox_post(&thread->worker->mailbox, &thread->poke, answer_poke);
    }
    return turning;
}

uint64_t threads_starved(struct threads *threads)
{
    uint64_t most = 0;
    for (unsigned i = 0; i < threads->count; i++) {
        struct thread *thread = threads->each[i];
        char task[PATH_MAX], times[80];
        /* Nanoseconds on a core, and then waiting for one. */
        if (!sysfs_text(sysfs_path(task, "/proc/self/task/%d", thread->task), "schedstat", times,
                        sizeof times))
            continue;
        uint64_t total = strtoull(strchrnul(times, ' '), NULL, 10);
        most = total - thread->starved > most ? total - thread->starved : most;
        thread->starved = total;
    }
    return most;
}
