/* Listening, connecting and closing. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/lib/memfd.h"
#include "client/lib/state.h"

static struct session *session_of(const struct end *end)
{
    return end->device->client->session;
}

static unsigned ring_index(const struct end *end)
{
    return (unsigned)(end->queue.ring - end->device->arena->rings);
}

static bool tell(struct object *object, struct frame_writer *writer)
{
    struct end *end = CONTAINER_OF(object, struct end, object);
    Ferry__End message = FERRY__END__INIT;
    message.id = object->id;
    message.device = end->device->object.id;
    message.ring = ring_index(end);
    message.sends = end->sends;
    message.token = (ProtobufCBinaryData){TOKEN_SIZE, end->handle.token};
    message.close = object->closing;
    if (end->sends) {
        message.nonce = end->nonce;
        message.peer_ip = (ProtobufCBinaryData){sizeof end->handle.ip, end->handle.ip};
        message.peer_port = end->handle.port;
        message.peer_incarnation = end->handle.incarnation;
        message.traffic_class = end->traffic_class;
    }
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_END;
    request.end = &message;
    return frame_queue(writer, &request.base, NULL, 0);
}

/* With no daemon to write the ring's failure, the plugin does. */
static void mark_failed(struct end *end, const struct error *error)
{
    struct ring *ring = end->queue.ring;
    if (SHARED_ACQUIRE(ring->failure))
        return;
    memccpy(ring->error, error->text, '\0', sizeof ring->error - 1);
    ring->error_code = error->code;
    SHARED_PUBLISH(ring->failure, error_failure(error->code));
}

static void lose(struct object *object, const struct error *error)
{
    struct end *end = CONTAINER_OF(object, struct end, object);
    const struct error *device_error = end->device->object.refusal;
    mark_failed(end, device_error ? device_error : error);
}

static const struct object_ops end_ops = {OBJECT_END, tell, lose};

bool end_check(const struct end *end, struct error *error)
{
    const struct ring *ring = end->queue.ring;
    uint32_t failure = SHARED_ACQUIRE(ring->failure);
    return !failure || failed(error, error_code_from(ring->error_code, failure), "%.*s",
                              (int)sizeof ring->error, ring->error);
}

static bool take_ring(struct end *end, struct error *error)
{
    struct device *device = end->device;
    for (unsigned word = 0; word < ARENA_RINGS / 64; word++) {
        if (device->rings_in_use[word] == UINT64_MAX)
            continue;
        unsigned bit = (unsigned)__builtin_ctzll(~device->rings_in_use[word]);
        device->rings_in_use[word] |= UINT64_C(1) << bit;
        queue_init(&end->queue, device->arena, word * 64 + bit, device->doorbell_fd);
        return true;
    }
    return failed(error, ERROR_LIMIT, "this process has %d connections on %s, which is the limit",
                  ARENA_RINGS, device->info.name);
}

static void free_end(struct end *end)
{
    free(end->requests);
    free(end->receives);
    free(end);
}

static bool fill_randomly(void *bytes, size_t size, struct error *error)
{
    return TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) == (ssize_t)size ||
           failed(error, ERROR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
}

static struct end *end_new(struct client *client, unsigned device, const struct end *shape,
                           struct error *error)
{
    if (device >= client->device_count) {
        error_set(error, ERROR_USAGE, "there is no device %d", (int)device);
        return NULL;
    }
    struct end *end = malloc(sizeof *end);
    if (!end) {
        (void)out_of_memory(error);
        return NULL;
    }
    memcpy(end, shape, sizeof *end);
    end->device = client->devices[device];
    end->requests = calloc(end->sends ? SEND_SLOTS : FLUSH_SLOTS, sizeof *end->requests);
    end->receives = end->sends ? NULL : calloc(RECEIVE_SLOTS, sizeof *end->receives);
    if (((end->requests && (end->sends || end->receives)) || out_of_memory(error)) &&
        device_open(end->device, error) && take_ring(end, error)) {
        session_add(client->session, &end->object, &end_ops);
        return end;
    }
    free_end(end);
    return NULL;
}

bool end_shut(struct end *end, const char *why, struct error *error)
{
    struct session *session = session_of(end);
    /* Another thread may be shutting it. That is bounded, and ends with a broadcast. */
    while (end->object.closing && !end->shut)
        pthread_cond_wait(&session->changed, &session->lock);
    if (end->shut)
        return true;
    end->unconfirmed = !session_close(session, &end->object, error);
    struct error reason;
    error_set(&reason, ERROR_USAGE, "%s", why);
    mark_failed(end, &reason);
    end->shut = true;
    pthread_cond_broadcast(&session->changed);
    return !end->unconfirmed;
}

/* Called with the lock, which it lets go of for a while. */
static bool destroy(struct end *end, struct error *error)
{
    struct device *device = end->device;
    list_remove(&end->in_attempts);
    end->owner = NULL;
    bool confirmed = end_shut(end, "the connection was closed", error);
    requests_release(end, NULL);
    unsigned index = ring_index(end);
    /* A daemon that has not confirmed may yet write to the ring, so no other may have it. */
    if (!end->unconfirmed) {
        memfd_discard(device->arena_fd, offsetof(struct arena, rings) + index * sizeof(struct ring),
                      sizeof(struct ring));
        device->rings_in_use[index / 64] &= ~(UINT64_C(1) << index % 64);
    }
    free_end(end);
    return confirmed;
}

bool client_listen(struct client *client, unsigned device, const void *owner, struct handle *handle,
                   struct end **listener, struct error *error)
{
    struct session *session = client->session;
    struct end shape = {.owner = owner,
                        .held_as_listener = true,
                        .handle = {.version = HANDLE_VERSION, .fabric = session->first.fabric}};
    memcpy(shape.handle.magic, HANDLE_MAGIC, sizeof shape.handle.magic);
    if (!fill_randomly(shape.handle.token, TOKEN_SIZE, error))
        return false;

    pthread_mutex_lock(&session->lock);
    struct end *end = end_new(client, device, &shape, error);
    /* The daemon must know the token before any peer can present it. */
    if (end && !session_await(session, &end->object, error)) {
        struct error ignored;
        end_check(end, error);
        destroy(end, &ignored);
        end = NULL;
    }
    if (end) {
        *handle = end->handle;
        handle->incarnation = session->incarnation;
        handle->port = session->port;
        memcpy(handle->ip, session->ip, sizeof handle->ip);
    }
    pthread_mutex_unlock(&session->lock);
    *listener = end;
    return end;
}

static const char *fabric_name(unsigned kind)
{
    static const char *const names[] = {"an unknown fabric", "TCP", "InfiniBand", "RoCE", "EFA"};
    return names[kind < sizeof names / sizeof *names ? kind : 0];
}

static bool check_handle(const struct client *client, const struct handle *handle,
                         struct error *error)
{
    unsigned own = client->session->first.fabric;
    if (memcmp(handle->magic, HANDLE_MAGIC, sizeof handle->magic) != 0)
        return failed(error, ERROR_BAD_HANDLE,
                      "this rank uses Ferry, but the other rank's handle is from another network "
                      "plugin; set NCCL_NET_PLUGIN=ferry and NCCL_NET=ferry on every rank");
    if (handle->version != HANDLE_VERSION)
        return failed(error, ERROR_VERSION,
                      "the other rank's handle has version %u, but this plugin (" FERRY_VERSION
                      ") reads version %d; upgrade the older of the two plugins",
                      handle->version, HANDLE_VERSION);
    return handle->fabric == own ||
           failed(
               error, ERROR_USAGE,
               "the other rank's node uses %s, but this one uses %s; run `ferryctl nics` on both",
               fabric_name(handle->fabric), fabric_name(own));
}

static struct end *find_attempt(struct client *client, const struct handle *handle)
{
    LIST_EACH (struct end, end, &client->attempts, in_attempts)
        if (end->nonce == handle->attempt)
            return end;
    return NULL;
}

static struct end *start_attempt(struct client *client, unsigned device, const void *owner,
                                 int traffic_class, struct handle *handle, struct error *error)
{
    struct end shape = {
        .owner = owner, .sends = true, .handle = *handle, .traffic_class = traffic_class};
    if (!check_handle(client, handle, error) ||
        !fill_randomly(&shape.nonce, sizeof shape.nonce, error))
        return NULL;
    shape.nonce |= 1;
    struct end *end = end_new(client, device, &shape, error);
    if (end) {
        handle->attempt = end->nonce;
        list_append(&client->attempts, &end->in_attempts);
    }
    return end;
}

bool client_connect(struct client *client, unsigned device, const void *owner, int traffic_class,
                    struct handle *handle, struct end **sender, struct error *error)
{
    *sender = NULL;
    pthread_mutex_lock(&client->session->lock);
    struct end *end = find_attempt(client, handle);
    if (!end)
        end = start_attempt(client, device, owner, traffic_class, handle, error);
    bool alive = end && end_check(end, error);
    if (end && SHARED_ACQUIRE(end->queue.ring->connected)) {
        list_remove(&end->in_attempts);
        end->held_as_connection = alive = true;
        *sender = end;
    } else if (alive) {
        /* Attempts are polled in turn, so the next one is then found first. */
        list_remove(&end->in_attempts);
        list_append(&client->attempts, &end->in_attempts);
    } else if (end) {
        struct error ignored;
        destroy(end, &ignored);
    }
    pthread_mutex_unlock(&client->session->lock);
    return alive;
}

bool client_accept(struct end *listener, struct end **receiver, struct error *error)
{
    *receiver = NULL;
    if (listener->accepted)
        return failed(error, ERROR_BAD_HANDLE, "a listener takes one connection; listen again");
    bool alive = end_check(listener, error);
    if (!SHARED_ACQUIRE(listener->queue.ring->connected))
        return alive;
    pthread_mutex_lock(&session_of(listener)->lock);
    listener->accepted = listener->held_as_connection = true;
    pthread_mutex_unlock(&session_of(listener)->lock);
    *receiver = listener;
    return true;
}

static bool let_go(struct end *end, bool as_listener, struct error *error)
{
    struct session *session = session_of(end);
    pthread_mutex_lock(&session->lock);
    *(as_listener ? &end->held_as_listener : &end->held_as_connection) = false;
    bool confirmed = true;
    if (!end->held_as_listener && !end->held_as_connection) {
        confirmed = destroy(end, error);
    } else if (!as_listener) {
        confirmed = end_shut(end, "the connection was closed", error);
        requests_release(end, NULL);
    }
    pthread_mutex_unlock(&session->lock);
    return confirmed;
}

bool client_close_listener(struct end *listener, struct error *error)
{
    return let_go(listener, true, error);
}

bool client_close(struct end *end, struct error *error)
{
    return let_go(end, false, error);
}

static struct end *find_abandoned(struct session *session, const void *owner)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): session_close takes an end off this list. */
    LIST_EACH (struct object, object, &session->objects[OBJECT_END], in_kind) {
        struct end *end = CONTAINER_OF(object, struct end, object);
        if (end->owner == owner && !end->held_as_connection)
            return end;
    }
    return NULL;
}

void client_reclaim(struct client *client, const void *owner)
{
    struct error ignored;
    pthread_mutex_lock(&client->session->lock);
    for (struct end *end; owner && (end = find_abandoned(client->session, owner));)
        destroy(end, &ignored);
    pthread_mutex_unlock(&client->session->lock);
}
