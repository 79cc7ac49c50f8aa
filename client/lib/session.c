#include "client/lib/session.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    FIRST_ATTACH_RETRY_MS = 20,
    /* A daemon that has accepted gets this long to answer, however short the timeout. */
    LEAST_ANSWER_MS = 2000,
    /* A daemon that still sends pulses is at work, such as pinning a large buffer. */
    DEADLINES_PER_REQUEST = 2,
    LEAST_REQUEST_MS = 10000,
};

static bool first_attach(struct session *session, uint64_t timeout_ms, struct error *error)
{
    uint64_t until = clock_now_ms() + timeout_ms;
    for (;;) {
        uint64_t answer_by = clock_now_ms() + LEAST_ANSWER_MS;
        enum attach_result result =
            attach(&session->attachment, &session->options, false,
                   until > answer_by ? until : answer_by, &session->first, error);
        if (result != ATTACH_ABSENT || !ms_until(until))
            return result == ATTACHED;
        usleep(FIRST_ATTACH_RETRY_MS * 1000);
    }
}

static bool start_monitor(struct session *session, struct error *error)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&session->changed, &monotonic);
    pthread_mutex_init(&session->lock, NULL);
    session->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    /* The job's signals are for the job's threads. */
    sigset_t all, before;
    pthread_t thread = 0;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int number = session->wake_fd < 0 ? errno : pthread_create(&thread, NULL, monitor_run, session);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (number == 0) {
        pthread_detach(thread);
        return true;
    }
    session_disown(session);
    return failed(error, ERROR_SYSTEM, "cannot start the plugin's thread: %s", strerror(number));
}

void session_adopt(struct session *session, const struct daemon_info *daemon)
{
    session->incarnation = daemon->incarnation;
    memcpy(session->ip, daemon->ip, sizeof session->ip);
    session->port = daemon->port;
    session->deadline_ms = daemon->deadline_ms;
    session->lost = session->released = false;
}

struct session *session_open(const struct attach_options *options, uint64_t timeout_ms,
                             struct error *error)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session) {
        (void)out_of_memory(error);
        return NULL;
    }
    session->options = *options;
    if (first_attach(session, timeout_ms, error)) {
        session_adopt(session, &session->first);
        if (start_monitor(session, error))
            return session;
    }
    free(session);
    return NULL;
}

void session_disown(struct session *session)
{
    const int fds[] = {session->attachment.socket, session->attachment.pidfd, session->wake_fd};
    for (unsigned i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

void object_settle(struct object *object, const struct error *refusal)
{
    list_remove(&object->in_queue);
    object->answered = true;
    if (!refusal || object->refused)
        return;
    object->refused = true;
    object->refusal = malloc(sizeof *object->refusal);
    if (object->refusal)
        *object->refusal = *refusal;
    if (object->ops->lose)
        object->ops->lose(object, refusal);
}

static void tell_later(struct session *session, struct object *object)
{
    object->answered = false;
    list_remove(&object->in_queue);
    if (list_is_empty(&session->untold))
        eventfd_write(session->wake_fd, 1);
    list_append(&session->untold, &object->in_queue);
}

void session_add(struct session *session, struct object *object, const struct object_ops *ops)
{
    /* The highest id names the daemon's own staging region. */
    if (++session->last_id == UINT32_MAX)
        session->last_id = 1;
    *object = (struct object){.ops = ops, .id = session->last_id};
    list_append(&session->objects[ops->kind], &object->in_kind);
    if (session->lost)
        object_settle(object, &session->lost_why);
    else
        tell_later(session, object);
}

static bool wait_for_answer(struct session *session, struct object *object, struct error *error)
{
    uint64_t timeout = (uint64_t)session->deadline_ms * DEADLINES_PER_REQUEST;
    uint64_t until = clock_now_ms() + (timeout > LEAST_REQUEST_MS ? timeout : LEAST_REQUEST_MS);
    struct timespec limit = {(time_t)(until / 1000), (long)(until % 1000) * 1000000};
    /* Memory is safe once its daemon is dead. An end waits, since its peer has yet to be told. */
    bool over_when_released = object->closing && object->ops->kind == OBJECT_REGION;
    while (!object->answered && !(over_when_released && session->released))
        if (pthread_cond_timedwait(&session->changed, &session->lock, &limit) == ETIMEDOUT)
            return failed(error, ERROR_DAEMON_SILENT,
                          "ferryd has not answered a request in time; see `ferryctl events`");
    return true;
}

bool session_await(struct session *session, struct object *object, struct error *error)
{
    if (!wait_for_answer(session, object, error))
        return false;
    if (object->refusal)
        *error = *object->refusal;
    return !object->refused || (!object->refusal && out_of_memory(error));
}

void session_forget(struct object *object)
{
    list_remove(&object->in_kind);
    list_remove(&object->in_queue);
    free(object->refusal);
    object->refusal = NULL;
}

bool session_close(struct session *session, struct object *object, struct error *error)
{
    bool confirmed = true;
    object->closing = true;
    if (!object->refused && !session->lost) {
        tell_later(session, object);
        confirmed = wait_for_answer(session, object, error);
    }
    if (session->lost && !session->released) {
        *error = session->lost_why;
        confirmed = false;
    }
    session_forget(object);
    return confirmed;
}
