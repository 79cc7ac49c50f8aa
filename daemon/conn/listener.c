#include "daemon/conn/listener.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/job/step.h"
#include "daemon/node/users.h"

uint64_t token_key(const uint8_t token[TOKEN_SIZE], uint64_t nonce)
{
    uint64_t first_bytes;
    memcpy(&first_bytes, token, sizeof first_bytes);
    return (first_bytes ^ nonce) ?: UINT64_MAX;
}

/* In constant time, since a peer may be guessing. */
bool tokens_match(const uint8_t a[TOKEN_SIZE], const uint8_t b[TOKEN_SIZE])
{
    uint8_t difference = 0;
    for (unsigned i = 0; i < TOKEN_SIZE; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

struct listener *listener_find(struct node *node, const uint8_t token[TOKEN_SIZE])
{
    struct listener *listener = map_get(&node->listeners, token_key(token, 0));
    return listener && tokens_match(listener->token, token) ? listener : NULL;
}

struct listener *listener_hold(struct job *job, const uint8_t token[TOKEN_SIZE])
{
    struct listener *listener = map_get(&job->node->listeners, token_key(token, 0));
    if (!listener) {
        listener = NEW(struct listener);
        listener->node = job->node;
        listener->job_id = job->id;
        memcpy(listener->token, token, TOKEN_SIZE);
        map_put(&job->node->listeners, token_key(token, 0), listener);
    } else if (listener->job_id != job->id || job->version < 2 ||
               !tokens_match(listener->token, token)) {
        return NULL;
    }
    listener->holders++;
    return listener;
}

void listener_release(struct listener *listener)
{
    if (--listener->holders)
        return;
    assert(list_is_empty(&listener->unbound) && !listener->id);
    map_remove(&listener->node->listeners, token_key(listener->token, 0));
    free(listener);
}

static bool open_listener(struct job *job, const Ferry__Listener *request, struct error *why)
{
    if (!request->id || request->token.len != TOKEN_SIZE)
        return failed(why, ERROR_BAD_REQUEST, "the request for a listener is not valid");
    const struct listener *known = listener_find(job->node, request->token.data);
    struct listener *listener = known && known->id ? NULL : listener_hold(job, request->token.data);
    if (!listener)
        return failed(why, ERROR_BAD_REQUEST, "that listener exists already");
    if (!user_take(job->node, job->owner.uid, RESOURCE_LISTENERS, 1, why)) {
        listener_release(listener);
        return false;
    }
    listener->id = request->id;
    list_append(&job->listeners, &listener->in_job);
    map_put(&job->listener_ids, listener->id, listener);
    return true;
}

static void close_listener(struct job *job, struct listener *listener)
{
    user_give_back(job->node, job->owner.uid, RESOURCE_LISTENERS, 1);
    map_remove(&job->listener_ids, listener->id);
    list_remove(&listener->in_job);
    listener->id = 0;
    listener_release(listener);
}

void listener_request(struct job *job, const Ferry__Listener *request)
{
    struct error why;
    struct listener *listener = map_get(&job->listener_ids, request->id);
    if (request->close) {
        if (listener)
            close_listener(job, listener);
        job_confirm_gone(job, request->id);
    } else if (listener || open_listener(job, request, &why)) {
        job_accept(job, request->id);
    } else {
        job_refuse(job, request->id, &why);
    }
}

void listeners_close_all(struct job *job)
{
    LIST_EACH (struct listener, listener, &job->listeners, in_job)
        close_listener(job, listener);
}
