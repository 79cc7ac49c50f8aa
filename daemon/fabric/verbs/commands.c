#include "daemon/fabric/verbs/commands.h"

#include <pthread.h>
#include <string.h>

enum {
    THREADS_MAX = 64
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER, drained = PTHREAD_COND_INITIALIZER;
static struct list line;
static pthread_t threads[THREADS_MAX];
static unsigned thread_count, running;
static bool growing, stopping;

static void *serve(void *unused);

/* Without the lock while the thread is made, since workers take it. Returns an errno. */
static int add_thread(void)
{
    pthread_t thread;
    growing = true;
    pthread_mutex_unlock(&lock);
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_mutex_lock(&lock);
    growing = false;
    if (!error)
        threads[thread_count++] = thread;
    return error;
}

static void run_next(void)
{
    struct verbs_command *command = LIST_POP(&line, struct verbs_command, in_line);
    running++;
    /* One thread is kept free for the next command. */
    while (running >= thread_count && thread_count < THREADS_MAX && !growing && !add_thread())
        continue;
    pthread_mutex_unlock(&lock);
    command->run(command);
    pthread_mutex_lock(&lock);
    if (--running == 0)
        pthread_cond_broadcast(&drained);
}

static void *serve(void *unused)
{
    pthread_setname_np(pthread_self(), "ferry-command");
    pthread_mutex_lock(&lock);
    while (!stopping) {
        if (list_is_empty(&line))
            pthread_cond_wait(&submitted, &lock);
        else
            run_next();
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

bool verbs_commands_start(struct error *why)
{
    pthread_mutex_lock(&lock);
    stopping = false;
    int error = thread_count ? 0 : add_thread();
    pthread_mutex_unlock(&lock);
    return !error || failed(why, ERROR_NIC, "cannot start a thread: %s", strerror(error));
}

void verbs_commands_stop(void)
{
    verbs_commands_wait();
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_broadcast(&submitted);
    pthread_mutex_unlock(&lock);
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
}

void verbs_command_submit(struct verbs_command *command, void (*run)(struct verbs_command *))
{
    command->run = run;
    pthread_mutex_lock(&lock);
    list_append(&line, &command->in_line);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&submitted);
}

void verbs_commands_wait(void)
{
    pthread_mutex_lock(&lock);
    while (running || !list_is_empty(&line))
        pthread_cond_wait(&drained, &lock);
    pthread_mutex_unlock(&lock);
}
