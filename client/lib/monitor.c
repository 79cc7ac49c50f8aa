/* The session's thread. It sleeps unless there is something to say or hear. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/session.h"
#include "common/clock.h"

enum {
    REATTACH_RETRY_MS = 10,
    /* Once the job has been told that the daemon is lost. */
    REATTACH_SLOWLY_MS = 250,
    /* Requests on their way at once; each may hold duplicates of file descriptors. */
    REQUESTS_IN_FLIGHT = 32,
    LAST_LOOK_MS = 100,
};

enum parting {
    STILL_ATTACHED,
    /* The socket closed. The daemon may not be dead yet. */
    PARTED_CLOSED,
    PARTED_DISMISSED,
    PARTED_SILENT,
};

static void lose_everything(struct session *session, const struct error *why)
{
    session->lost = true;
    session->lost_why = *why;
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            /* Devices and live regions can serve later connections, should a daemon return. */
            bool keeps = kind == OBJECT_DEVICE || kind == OBJECT_REGION;
            object_settle(object, keeps && object->accepted && !object->closing ? NULL : why);
        }
    }
    pthread_cond_broadcast(&session->changed);
}

static void tell(struct session *session)
{
    unsigned in_flight = 0;
    LIST_EACH (struct object, object, &session->unanswered, in_queue)
        in_flight += !object->closing;
    for (; in_flight < REQUESTS_IN_FLIGHT && !list_is_empty(&session->untold); in_flight++) {
        struct object *object = LIST_POP(&session->untold, struct object, in_queue);
        struct error error;
        if (object->ops->tell(object, &session->attachment.writer)) {
            list_append(&session->unanswered, &object->in_queue);
            continue;
        }
        error_set(&error, ERROR_SYSTEM, "cannot send a request to ferryd: %s", strerror(errno));
        object_settle(object, &error);
        pthread_cond_broadcast(&session->changed);
    }
}

static void take_outcome(struct session *session, const Ferry__Outcome *outcome)
{
    LIST_EACH (struct object, object, &session->unanswered, in_queue) {
        if (object->id != outcome->id || object->closing != (bool)outcome->gone)
            continue;
        struct error error;
        bool refused = outcome->failure || outcome->use_shadow;
        error_set(&error, error_code_from(outcome->error_code, outcome->failure), "%s",
                  outcome->error);
        object->use_shadow = outcome->use_shadow;
        object->accepted |= !refused;
        object_settle(object, refused ? &error : NULL);
        pthread_cond_broadcast(&session->changed);
        return;
    }
}

static enum parting hear(struct session *session, uint64_t *heard_at, struct error *why)
{
    struct attachment *attachment = &session->attachment;
    enum frame_status status;
    while ((status = frame_read(&attachment->reader, attachment->socket)) == FRAME_READY) {
        const Ferry__Reply *reply = (const Ferry__Reply *)attachment->reader.frame.message;
        *heard_at = clock_now_ms();
        if (reply->kind_case == FERRY__REPLY__KIND_OUTCOME) {
            take_outcome(session, reply->outcome);
        } else if (reply->kind_case == FERRY__REPLY__KIND_PULSE && reply->pulse->deadline_ms) {
            session->deadline_ms = reply->pulse->deadline_ms;
        } else if (reply->kind_case == FERRY__REPLY__KIND_ERROR) {
            error_set(why, ERROR_JOB_DROPPED, "ferryd has dropped this job: %s", reply->error);
            return PARTED_DISMISSED;
        }
    }
    return status == FRAME_AGAIN ? STILL_ATTACHED : PARTED_CLOSED;
}

/* Lets go of the lock while it waits. */
static int wait_on(struct session *session, struct pollfd *fds, unsigned count, int timeout_ms)
{
    pthread_mutex_unlock(&session->lock);
    int ready = poll(fds, count, timeout_ms);
    pthread_mutex_lock(&session->lock);
    return ready;
}

static enum parting converse(struct session *session, struct error *why)
{
    struct attachment *attachment = &session->attachment;
    uint64_t heard_at = clock_now_ms();
    bool overdue = false;
    for (;;) {
        enum parting parting = hear(session, &heard_at, why);
        if (parting != STILL_ATTACHED)
            return parting;
        /* If the whole machine was paused, the daemon gets a moment to speak. */
        int left = ms_until(heard_at + session->deadline_ms);
        if (!left && overdue && !ms_until(heard_at + session->deadline_ms + LAST_LOOK_MS)) {
            error_set(why, ERROR_DAEMON_SILENT,
                      "ferryd has been silent for %.1f s; check it with `ferryctl status`",
                      session->deadline_ms / 1000.0);
            return PARTED_SILENT;
        }
        overdue = !left;
        tell(session);
        frame_flush(&attachment->writer, attachment->socket);
        struct pollfd fds[] = {
            {attachment->socket, POLLIN | (attachment->writer.queued_bytes ? POLLOUT : 0), 0},
            {session->wake_fd, POLLIN, 0}};
        eventfd_t ignored;
        if (wait_on(session, fds, 2, left ? left : LAST_LOOK_MS) > 0 && fds[1].revents)
            eventfd_read(session->wake_fd, &ignored);
    }
}

/* Until its process has exited, a daemon may still write to the job's memory. */
static bool await_death(struct session *session, uint64_t until)
{
    struct pollfd exited = {session->attachment.pidfd, POLLIN, 0};
    int ready = exited.fd < 0;
    while (ready <= 0 && ms_until(until))
        ready = wait_on(session, &exited, 1, ms_until(until));
    return ready > 0;
}

static void reattach(struct session *session, uint64_t until)
{
    struct daemon_info *daemon = &session->latest;
    for (;;) {
        struct error error;
        struct attachment attachment;
        uint64_t answer_by = session->lost ? clock_now_ms() + session->deadline_ms : until;
        pthread_mutex_unlock(&session->lock);
        enum attach_result result =
            attach(&attachment, &session->options, true, answer_by, daemon, &error);
        pthread_mutex_lock(&session->lock);
        if (result == ATTACHED) {
            session->attachment = attachment;
            break;
        }
        if (!session->lost && !ms_until(until)) {
            error_set(&error, ERROR_NO_DAEMON,
                      "ferryd went away and was not back within %.1f s: %s",
                      session->deadline_ms / 1000.0, error.text);
            lose_everything(session, &error);
        }
        wait_on(session, NULL, 0, session->lost ? REATTACH_SLOWLY_MS : REATTACH_RETRY_MS);
    }
    session_adopt(session, daemon);
}

static void replay(struct session *session)
{
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            list_remove(&object->in_queue);
            if (!object->refused)
                list_append(&session->untold, &object->in_queue);
        }
    }
}

void *monitor_run(void *argument)
{
    struct session *session = argument;
    pthread_setname_np(pthread_self(), "ferry-monitor");
    pthread_mutex_lock(&session->lock);
    for (;;) {
        struct error why;
        enum parting parting = converse(session, &why);
        uint64_t until = clock_now_ms() + session->deadline_ms;
        session->released = parting == PARTED_DISMISSED ||
                            (parting == PARTED_CLOSED && await_death(session, until));
        if (parting == PARTED_CLOSED && !session->released)
            error_set(&why, ERROR_DAEMON_SILENT, "ferryd closed its socket but has not exited");
        if (parting != PARTED_CLOSED || !session->released)
            lose_everything(session, &why);
        pthread_cond_broadcast(&session->changed);
        detach(&session->attachment);
        reattach(session, until);
        replay(session);
    }
    return NULL;
}
