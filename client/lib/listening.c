#include "client/lib/listening.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/devices.h"
#include "client/lib/ends.h"

static struct session *session_of(const struct client_listener *listener)
{
    return &listener->device->client->session;
}

static enum send_result tell(struct object *object, struct client_platform *platform)
{
    struct client_listener *listener = CONTAINER_OF(object, struct client_listener, object);
    Ferry__Listener message = FERRY__LISTENER__INIT;
    message.id = object->id;
    message.token = (ProtobufCBinaryData){TOKEN_SIZE, listener->handle.token};
    message.close = object->closing;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_LISTENER;
    request.listener = &message;
    return platform->send(platform, &request, NULL, 0);
}

static void free_listener(struct object *object)
{
    free(CONTAINER_OF(object, struct client_listener, object));
}

static const struct object_ops listener_ops = {
    .kind = OBJECT_LISTENER, .since_version = 2, .tell = tell, .free = free_listener};

struct client_listener *listening_begin(struct client *client, unsigned device,
                                        const struct owner *owner, struct error *error)
{
    struct client_listener shape = {
        .owner = owner,
        .handle = {.version = HANDLE_VERSION, .fabric = client->session.first.fabric}};
    memcpy(shape.handle.magic, HANDLE_MAGIC, sizeof shape.handle.magic);
    if (!fill_randomly(client, shape.handle.token, TOKEN_SIZE, error) ||
        !(shape.device = device_use(client, device, error)))
        return NULL;
    struct client_listener *listener = malloc(sizeof *listener);
    if (!listener) {
        (void)out_of_memory(error);
        return NULL;
    }
    memcpy(listener, &shape, sizeof shape);
    session_add(&client->session, &listener->object, &listener_ops);
    if ((listener->next = end_await_sender(listener, true, error)))
        return listener;
    listening_discard(listener);
    return NULL;
}

/* The daemon answers in order, and the end was asked for last. */
bool listening_has_verdict(const struct client_listener *listener)
{
    return session_has_verdict(session_of(listener), &listener->next->object);
}

bool listening_handle(const struct client_listener *listener, struct handle *handle,
                      struct error *error)
{
    const struct daemon_info *daemon = &session_of(listener)->latest;
    if (!end_check(listener->next, error) || !session_check(&listener->next->object, error))
        return false;
    *handle = listener->handle;
    handle->incarnation = daemon->incarnation;
    handle->port = daemon->port;
    memcpy(handle->ip, daemon->ip, sizeof handle->ip);
    return true;
}

bool listening_accept(struct client_listener *listener, struct end **receiver, struct error *error)
{
    bool connected;
    *receiver = NULL;
    if (!listener->next && (!session_check(&listener->object, error) ||
                            !(listener->next = end_await_sender(listener, false, error))))
        return false;
    bool alive = end_poll(listener->next, &connected, error);
    if (connected)
        *receiver = listener->next;
    /* One sender's failure does not stand in the way of the next. */
    else if (!alive && listener->object.told)
        end_discard(listener->next);
    else
        return alive;
    listener->next = NULL;
    return alive;
}

void listening_discard(struct client_listener *listener)
{
    struct end *unaccepted = listener->next;
    session_close(session_of(listener), &listener->object, false);
    session_drop(&listener->object);
    if (unaccepted)
        end_discard(unaccepted);
}
