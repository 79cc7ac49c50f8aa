#include "client/lib/session.h"

#include <stdlib.h>

enum {
    SUSPENSION_MS = 500,
    /* A daemon that still sends heartbeats is at work, such as pinning a large buffer. */
    DEADLINES_PER_REQUEST = 2,
    LEAST_REQUEST_MS = 10000,
    /* With a tick to notice it, closing everything takes less than 3 s. */
    CLOSE_ALLOWANCE_MS = 2500,
    /* A close that is safe already waits only so that its peer hears before the job exits. */
    COURTESY_MS = 1500,
};

void session_init(struct session *session, struct client_platform *platform,
                  const struct attach_options *options)
{
    pthread_mutex_init(&session->lock, NULL);
    session->platform = platform;
    session->options = *options;
    session->ticked_at = platform->now(platform);
}

static void forget_refusal(struct object *object)
{
    free(object->refusal);
    object->refusal = NULL;
    object->refused = false;
}

static void object_free(struct object *object)
{
    list_remove(&object->in_kind);
    forget_refusal(object);
    if (object->ops->free)
        object->ops->free(object);
}

void session_finish(struct session *session)
{
    for (int kind = OBJECT_KINDS; kind--;) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            object->dropped = true;
            object_end(object);
        }
    }
}

void session_tick(struct session *session)
{
    uint64_t now = session->platform->now(session->platform), passed = now - session->ticked_at;
    session->ticked_at = now;
    if (passed > SUSPENSION_MS)
        return;
    session->clock += passed;
    if (session->close_waiters)
        session->close_waited += passed;
    else if (list_is_empty(&session->closing))
        session->close_waited -= passed < session->close_waited ? passed : session->close_waited;
}

static void tell_later(struct session *session, struct object *object)
{
    list_remove(&object->in_queue);
    if (session->state != SESSION_ATTACHED)
        return;
    if (list_is_empty(&session->untold))
        session->platform->wake(session->platform);
    list_append(&session->untold, &object->in_queue);
}

void session_ask_again(struct session *session, struct object *object)
{
    session_tick(session);
    forget_refusal(object);
    object->asked_at = session->clock;
    if (session->lost)
        object_refuse(object, &session->lost_why);
    else
        tell_later(session, object);
}

void session_add(struct session *session, struct object *object, const struct object_ops *ops)
{
    /* The highest id names the daemon's own staging region. */
    if (++session->last_id == UINT32_MAX)
        session->last_id = 1;
    *object = (struct object){.ops = ops, .id = session->last_id};
    list_append(&session->objects[ops->kind], &object->in_kind);
    session_ask_again(session, object);
}

void object_accept(struct session *session, struct object *object)
{
    list_remove(&object->in_queue);
    /* A job that opens things is not in the middle of closing everything. */
    if (!object->accepted)
        session->close_waited = 0;
    object->accepted = true;
}

void object_refuse(struct object *object, const struct error *why)
{
    list_remove(&object->in_queue);
    if (object->refused)
        return;
    object->refusal = malloc(sizeof *object->refusal);
    if (object->refusal)
        *object->refusal = *why;
    object->refused = true;
    if (object->ops->lose)
        object->ops->lose(object, why);
}

bool session_has_verdict(const struct session *session, const struct object *object)
{
    uint64_t since =
        object->asked_at > session->answered_at ? object->asked_at : session->answered_at;
    uint64_t waited = session->clock - since;
    return object->accepted || object->refused ||
           (waited > LEAST_REQUEST_MS &&
            waited > (uint64_t)session->latest.deadline_ms * DEADLINES_PER_REQUEST);
}

bool session_check(const struct object *object, struct error *error)
{
    if (object->refusal)
        *error = *object->refusal;
    if (object->refused)
        return !object->refusal && out_of_memory(error);
    return object->accepted ||
           failed(error, ERROR_DAEMON_SILENT,
                  "ferryd has not answered a request in time; see `ferryctl events`");
}

void object_end(struct object *object)
{
    list_remove(&object->in_queue);
    list_remove(&object->in_closing);
    list_remove(&object->in_unsafe);
    object->gone = true;
    object->told = false;
    if (object->dropped)
        object_free(object);
}

/* An end has a peer, which only a daemon can tell. */
static bool needs_a_daemon(const struct session *session, const struct object *object)
{
    return object->told || (object->ops->kind == OBJECT_END && !object->refused && !session->lost);
}

void session_close(struct session *session, struct object *object, bool unsafe)
{
    if (object->closing)
        return;
    session_tick(session);
    object->closing = true;
    if (!needs_a_daemon(session, object)) {
        object_end(object);
        return;
    }
    object->close_number = ++session->last_close;
    list_append(&session->closing, &object->in_closing);
    if (unsafe && object->told)
        list_append(&session->unsafe, &object->in_unsafe);
    tell_later(session, object);
}

void session_drop(struct object *object)
{
    assert(object->closing && !object->dropped);
    object->dropped = true;
    if (object->gone)
        object_free(object);
}

static bool are_safe(const struct session *session, uint64_t last)
{
    return list_is_empty(&session->unsafe) ||
           LIST_FIRST(&session->unsafe, struct object, in_unsafe)->close_number > last;
}

bool session_awaits_closes(const struct session *session, uint64_t last, bool needs_safety)
{
    if (session->lost)
        return false;
    if (needs_safety && !are_safe(session, last))
        return session->close_waited < CLOSE_ALLOWANCE_MS;
    return session->close_waited < COURTESY_MS && !list_is_empty(&session->closing) &&
           LIST_FIRST(&session->closing, struct object, in_closing)->close_number <= last;
}

bool session_closes_are_safe(const struct session *session, uint64_t last, struct error *error)
{
    return are_safe(session, last) ||
           failed(error, ERROR_DAEMON_SILENT,
                  "ferryd is silent or slow, and may still use the buffers of unfinished requests; "
                  "check it with `ferryctl status`");
}

void session_release(struct session *session)
{
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            object->told = false;
            list_remove(&object->in_queue);
            list_remove(&object->in_unsafe);
            if (object->closing && !needs_a_daemon(session, object))
                object_end(object);
        }
    }
}

void session_lose(struct session *session, const struct error *why)
{
    session->lost = true;
    session->lost_why = *why;
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            list_remove(&object->in_queue);
            /* Devices and regions can serve later connections, should a daemon return. */
            if (!object->gone && (kind > OBJECT_REGION || !object->accepted))
                object_refuse(object, why);
            if (object->closing && !object->told)
                object_end(object);
        }
    }
}

void session_replay(struct session *session)
{
    session_release(session);
    session->lost = false;
    session->replaying = true;
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        LIST_EACH (struct object, object, &session->objects[kind], in_kind) {
            /* What the last daemon's settings forbade, this one's may allow. */
            if (kind <= OBJECT_REGION && object->accepted)
                forget_refusal(object);
            if (!object->refused && !object->gone)
                list_append(&session->untold, &object->in_queue);
        }
    }
}
