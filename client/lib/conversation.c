#include "client/lib/conversation.h"

#include <errno.h>
#include <string.h>

enum {
    CALL_AGAIN_MS = 10,
    /* Once the job has been told that the daemon is lost. */
    CALL_SLOWLY_MS = SESSION_TICK_MS,
    /* A daemon that has accepted gets this long to answer, however short the first timeout. */
    LEAST_ANSWER_MS = 2000,
    HEARTBEAT_MS = 500,
    /* If the daemon was paused too, it gets a moment to speak. */
    LAST_LOOK_MS = 100,
    /* Few enough that a new request does not queue for long in the socket. */
    REQUESTS_IN_FLIGHT = 32,
};

static bool has_had_a_daemon(const struct session *session)
{
    return session->first.nic_count;
}

static bool is_overdue(const struct session *session)
{
    return !session->lost && session->clock - session->parted_at >= session->latest.deadline_ms;
}

static void adopt_daemon(struct session *session)
{
    if (!has_had_a_daemon(session))
        session->first = session->latest;
    session->stages = session->latest.nics[0].gpu_way == FERRY__GPU_WAY__GPU_WAY_STAGED;
    session->heard_at = session->answered_at = session->clock;
    session->state = SESSION_ATTACHED;
    session->progress.changed = !list_is_empty(&session->progress.memberships);
    session_replay(session);
}

static void await_first_daemon(struct session *session, enum attach_result result,
                               const struct error *why)
{
    bool may_answer =
        result == ATTACH_WAITING && session->clock - session->called_at < LEAST_ANSWER_MS;
    if (result != ATTACH_REFUSED && (may_answer || session->clock < session->options.timeout_ms))
        return;
    if (result == ATTACH_WAITING)
        session->platform->hang_up(session->platform);
    session->state = SESSION_FAILED;
    session->lost_why = *why;
}

static unsigned call(struct session *session)
{
    struct error why;
    enum attach_result result = ATTACH_WAITING;
    if (session->state == SESSION_CALLING) {
        if (session->clock < session->call_at)
            return (unsigned)(session->call_at - session->clock);
        session->called_at = session->clock;
        result =
            attach_begin(session->platform, &session->options, has_had_a_daemon(session), &why);
    }
    if (result == ATTACH_WAITING)
        result = attach_continue(session->platform, &session->options, &session->latest, &why);
    if (result == ATTACHED) {
        adopt_daemon(session);
        return 0;
    }
    session->state = result == ATTACH_WAITING ? SESSION_GREETING : SESSION_CALLING;
    if (!has_had_a_daemon(session)) {
        await_first_daemon(session, result, &why);
    } else if (is_overdue(session)) {
        error_set(&why, ERROR_NO_DAEMON, "ferryd went away and was not back within %.1f s: %s",
                  session->latest.deadline_ms / 1000.0, why.text);
        session_lose(session, &why);
    }
    unsigned pause = session->lost ? CALL_SLOWLY_MS : CALL_AGAIN_MS;
    session->call_at = session->clock + pause;
    return result == ATTACH_WAITING ? SESSION_TICK_MS : pause;
}

static void hang_up(struct session *session)
{
    session->platform->hang_up(session->platform);
    session->state = SESSION_CALLING;
    session->call_at = session->clock;
}

static unsigned await_exit(struct session *session)
{
    if (session->platform->daemon_has_exited(session->platform))
        session_release(session);
    else if (is_overdue(session))
        session_lose(session, &(struct error){ERROR_DAEMON_SILENT,
                                              "ferryd closed its socket but has not exited"});
    else
        return SESSION_TICK_MS;
    hang_up(session);
    return 0;
}

/* A refused region may come back as a shadow, and no end may run before that is settled. */
static bool must_wait(struct session *session, const struct object *next)
{
    if (session->replaying && next->ops->kind > OBJECT_REGION)
        session->replaying = !list_is_empty(&session->unanswered);
    return session->replaying && next->ops->kind > OBJECT_REGION;
}

static void tell_of(struct session *session, struct object *object, enum send_result result)
{
    struct error error;
    list_remove(&object->in_queue);
    if (result == SENT) {
        object->told = true;
        list_append(object->closing ? &session->unconfirmed : &session->unanswered,
                    &object->in_queue);
        return;
    }
    error_set(&error, ERROR_SYSTEM, "cannot send a request to ferryd: %s", strerror(errno));
    object_refuse(object, &error);
}

static void tell(struct session *session)
{
    unsigned in_flight = 0;
    LIST_EACH (struct object, object, &session->unanswered, in_queue)
        in_flight++;
    while (in_flight < REQUESTS_IN_FLIGHT && !list_is_empty(&session->untold)) {
        struct object *object = LIST_FIRST(&session->untold, struct object, in_queue);
        if (must_wait(session, object))
            return;
        if (session->latest.version < object->ops->since_version) {
            object_accept(session, object);
            continue;
        }
        enum send_result result = object->ops->tell(object, session->platform);
        if (result == SEND_LATER)
            return;
        in_flight += result == SENT && !object->closing;
        tell_of(session, object, result);
    }
}

/* Answers come nearly in the order of asking, so this seldom goes far. */
static struct object *find(struct list *queue, uint32_t id)
{
    LIST_EACH (struct object, object, queue, in_queue)
        if (object->id == id)
            return object;
    return NULL;
}

static void take_confirmation(struct session *session, const Ferry__Outcome *outcome)
{
    struct object *object = find(&session->unconfirmed, outcome->id);
    object = object ? object : find(&session->stopped, outcome->id);
    if (object && outcome->gone) {
        object_end(object);
    } else if (object) {
        list_remove(&object->in_unsafe);
        list_remove(&object->in_queue);
        list_append(&session->stopped, &object->in_queue);
    }
}

static void take_verdict(struct session *session, const Ferry__Outcome *outcome)
{
    struct object *object = find(&session->unanswered, outcome->id);
    struct error why;
    if (!object)
        return;
    if (!outcome->failure && !outcome->use_shadow) {
        object_accept(session, object);
        return;
    }
    object->told = false;
    error_set(&why, error_code_from(outcome->error_code, outcome->failure), "%s", outcome->error);
    if (outcome->use_shadow && object->ops->take_shadow && object->ops->take_shadow(object, &why)) {
        list_remove(&object->in_queue);
        list_prepend(&session->untold, &object->in_queue);
        return;
    }
    if (object->accepted)
        error_reword(&why, "ferryd was restarted, and refuses what the job had before: %s",
                     why.text);
    object_refuse(object, &why);
}

static void take_reply(struct session *session, const Ferry__Reply *reply)
{
    struct error why;
    session->heard_at = session->clock;
    if (reply->kind_case == FERRY__REPLY__KIND_OUTCOME) {
        session->answered_at = session->clock;
        if (reply->outcome->gone || reply->outcome->stopped)
            take_confirmation(session, reply->outcome);
        else
            take_verdict(session, reply->outcome);
    } else if (reply->kind_case == FERRY__REPLY__KIND_PULSE && reply->pulse->deadline_ms) {
        session->latest.deadline_ms = reply->pulse->deadline_ms;
        if (session->latest.version >= 2)
            progress_tell(&session->progress, session->platform);
    } else if (reply->kind_case == FERRY__REPLY__KIND_NOTICE && session->options.notify) {
        error_set(&why, ERROR_NONE, "%s", reply->notice->text);
        session->options.notify(why.text);
    } else if (reply->kind_case == FERRY__REPLY__KIND_ERROR) {
        error_set(&why, ERROR_JOB_DROPPED, "ferryd has dropped this job: %s", reply->error);
        session_release(session);
        session_lose(session, &why);
        hang_up(session);
    }
}

/* A daemon may have stopped as late as when its next heartbeat was due. Version 1 sends one at
 * the first of its ticks that is a fifth of the deadline after the last. */
static uint64_t longest_silence(const struct daemon_info *daemon)
{
    uint64_t deadline = daemon->deadline_ms, tick = deadline / 4 < 1000 ? deadline / 4 : 1000;
    return deadline + (daemon->version < 2 ? deadline / 5 + tick : HEARTBEAT_MS) + LAST_LOOK_MS;
}

static unsigned converse(struct session *session)
{
    const Ferry__Reply *reply;
    enum frame_status status;
    while ((status = session->platform->receive(session->platform, &reply)) == FRAME_READY) {
        take_reply(session, reply);
        if (session->state != SESSION_ATTACHED)
            return 0;
    }
    if (status != FRAME_AGAIN) {
        session->state = SESSION_PARTING;
        session->parted_at = session->clock;
        return 0;
    }
    if (session->clock - session->heard_at >= longest_silence(&session->latest)) {
        struct error why;
        error_set(&why, ERROR_DAEMON_SILENT,
                  "ferryd has been silent for %.1f s; check it with `ferryctl status`",
                  session->latest.deadline_ms / 1000.0);
        session_lose(session, &why);
        hang_up(session);
        return 0;
    }
    tell(session);
    return SESSION_TICK_MS;
}

unsigned conversation_step(struct session *session)
{
    assert(session->state != SESSION_FAILED);
    session_tick(session);
    if (session->state == SESSION_ATTACHED)
        return converse(session);
    return session->state == SESSION_PARTING ? await_exit(session) : call(session);
}
