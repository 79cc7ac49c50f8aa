#include "daemon/server/offload.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/list.h"
#include "daemon/base/alloc.h"
#include "daemon/base/map.h"

/* It exists while the user has work. */
struct share {
    unsigned running;
    struct list waiting;
};

struct task {
    struct message finished;
    struct list in_queue;
    struct offload *offload;
    struct work_item *item;
    uint64_t key;
    struct thread *thread;
};

/* The control thread hands it a task, or NULL to end it, and then posts to `go`. */
struct thread {
    struct list in_idle;
    pthread_t id;
    sem_t go;
    struct task *task;
};

struct offload {
    struct mailbox *control;
    struct map shares;
    struct list idle;
    unsigned idle_count;
    /* Tasks for which no thread could be made. */
    struct list stranded;
};

static void finish(struct message *message);

static void *run(void *argument)
{
    struct thread *thread = argument;
    pthread_setname_np(pthread_self(), "ferry-offload");
    while (TEMP_FAILURE_RETRY(sem_wait(&thread->go)) == 0 && thread->task) {
        struct task *task = thread->task;
        task->item->work(task->item);
        mailbox_post(task->offload->control, &task->finished, finish);
    }
    return NULL;
}

static struct thread *thread_new(void)
{
    struct thread *thread = NEW(struct thread);
    sem_init(&thread->go, 0, 0);
    if (pthread_create(&thread->id, NULL, run, thread) == 0)
        return thread;
    free(thread);
    return NULL;
}

static void hand(struct thread *thread, struct task *task)
{
    if ((thread->task = task))
        task->thread = thread;
    sem_post(&thread->go);
}

static void thread_end(struct thread *thread)
{
    hand(thread, NULL);
    pthread_join(thread->id, NULL);
    sem_destroy(&thread->go);
    free(thread);
}

static void release(struct offload *offload, struct thread *thread)
{
    if (!list_is_empty(&offload->stranded)) {
        hand(thread, LIST_POP(&offload->stranded, struct task, in_queue));
    } else if (offload->idle_count == 2 * OFFLOAD_THREADS_PER_USER) {
        thread_end(thread);
    } else {
        list_prepend(&offload->idle, &thread->in_idle);
        offload->idle_count++;
    }
}

static void start(struct offload *offload, struct task *task)
{
    struct thread *thread =
        offload->idle_count ? LIST_POP(&offload->idle, struct thread, in_idle) : thread_new();
    offload->idle_count -= offload->idle_count > 0;
    if (thread)
        hand(thread, task);
    else
        list_append(&offload->stranded, &task->in_queue);
}

static void finish(struct message *message)
{
    struct task *task = CONTAINER_OF(message, struct task, finished);
    struct offload *offload = task->offload;
    struct work_item *item = task->item;
    struct share *share = map_get(&offload->shares, task->key);
    release(offload, task->thread);
    if (!list_is_empty(&share->waiting)) {
        start(offload, LIST_POP(&share->waiting, struct task, in_queue));
    } else if (!--share->running) {
        map_remove(&offload->shares, task->key);
        free(share);
    }
    free(task);
    item->done(item);
}

void offload_submit(struct offload *offload, struct work_item *item)
{
    struct task *task = NEW(struct task);
    *task = (struct task){
        .offload = offload, .item = item, .key = item->user ? *item->user + UINT64_C(2) : 1};
    struct share *share = map_get(&offload->shares, task->key);
    if (!share)
        map_put(&offload->shares, task->key, share = NEW(struct share));
    if (share->running == OFFLOAD_THREADS_PER_USER) {
        list_append(&share->waiting, &task->in_queue);
        return;
    }
    share->running++;
    start(offload, task);
}

struct offload *offload_start(struct mailbox *control, struct error *why)
{
    /* With one thread that stays, a stranded task is always taken up. */
    struct thread *first = thread_new();
    if (!first) {
        error_set(why, ERROR_SYSTEM, "cannot start a thread");
        return NULL;
    }
    struct offload *offload = NEW(struct offload);
    offload->control = control;
    release(offload, first);
    return offload;
}

void offload_stop(struct offload *offload)
{
    while (offload && !list_is_empty(&offload->idle))
        thread_end(LIST_POP(&offload->idle, struct thread, in_idle));
    free(offload);
}
