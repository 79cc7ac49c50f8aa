#include "client/lib/ends.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/copies.h"
#include "client/lib/devices.h"
#include "client/lib/memfd.h"

static unsigned ring_index(const struct end *end)
{
    return (unsigned)(end->queue.ring - end->device->arena->rings);
}

static enum send_result tell(struct object *object, struct client_platform *platform)
{
    struct end *end = CONTAINER_OF(object, struct end, object);
    Ferry__End message = FERRY__END__INIT;
    message.id = object->id;
    message.device = end->device->object.id;
    message.ring = ring_index(end);
    message.sends = end->sends;
    message.token = (ProtobufCBinaryData){TOKEN_SIZE, end->handle.token};
    message.close = object->closing;
    message.communicator = end->communicator;
    message.rank = progress_rank_in(&end->client->session.progress, end->communicator);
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
    return platform->send(platform, &request, NULL, 0);
}

void end_fail(struct end *end, const struct error *why)
{
    struct ring *ring = end->queue.ring;
    if (SHARED_ACQUIRE(ring->failure))
        return;
    end->failed_here = true;
    memccpy(ring->error, why->text, '\0', sizeof ring->error - 1);
    ring->error_code = why->code;
    SHARED_PUBLISH(ring->failure, error_failure(why->code));
}

static const struct error one_connection = {
    ERROR_VERSION, "this ferryd's listeners take one connection each; upgrade it, or listen again"};

static bool daemon_shares_tokens(const struct client *client)
{
    return client->session.latest.version >= 2;
}

static void lose(struct object *object, const struct error *why)
{
    struct end *end = CONTAINER_OF(object, struct end, object);
    end->ring_is_lost = object->told;
    if (end->device->object.refusal)
        why = end->device->object.refusal;
    else if (end->shares_token && !daemon_shares_tokens(end->client))
        why = &one_connection;
    end_fail(end, why);
}

static void free_end(struct object *object)
{
    struct end *end = CONTAINER_OF(object, struct end, object);
    if (end->queue.ring && !end->ring_is_lost) {
        size_t index = ring_index(end);
        memfd_discard(end->device->arena_fd,
                      offsetof(struct arena, rings) + index * sizeof(struct ring),
                      sizeof(struct ring));
        end->device->rings_in_use[index / 64] &= ~(UINT64_C(1) << index % 64);
    }
    free(end->requests);
    free(end->receives);
    free(end);
}

static const struct object_ops end_ops = {
    .kind = OBJECT_END, .tell = tell, .lose = lose, .free = free_end};

bool end_check(const struct end *end, struct error *error)
{
    const struct ring *ring = end->queue.ring;
    uint32_t failure = SHARED_ACQUIRE(ring->failure);
    if (!failure)
        return true;
    error_set(error, error_code_from(ring->error_code, failure), "%.*s", (int)sizeof ring->error,
              ring->error);
    /* The plugin posts no bad buffer, so a daemon that finds one has refused its region. */
    bool is_bad_buffer = error->code == ERROR_BAD_BUFFER ||
                         (!ring->error_code && strstr(error->text, "not registered"));
    if (is_bad_buffer && end->client->lost_region.code)
        *error = end->client->lost_region;
    return false;
}

bool end_is_stopped(const struct end *end)
{
    return !end->failed_here && SHARED_ACQUIRE(end->queue.ring->failure);
}

static bool take_ring(struct end *end, struct error *error)
{
    struct client_device *device = end->device;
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

bool fill_randomly(struct client *client, void *bytes, size_t size, struct error *error)
{
    struct client_platform *platform = client->session.platform;
    return platform->random(platform, bytes, size) ||
           failed(error, ERROR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
}

static struct end *end_new(const struct end *shape, struct error *error)
{
    struct end *end = malloc(sizeof *end);
    if (!end) {
        (void)out_of_memory(error);
        return NULL;
    }
    memcpy(end, shape, sizeof *end);
    end->client = end->device->client;
    end->communicator = end->owner ? end->owner->communicator : 0;
    end->requests = calloc(end->sends ? SEND_SLOTS : FLUSH_SLOTS, sizeof *end->requests);
    end->receives = end->sends ? NULL : calloc(RECEIVE_SLOTS, sizeof *end->receives);
    if (((end->requests && (end->sends || end->receives)) || out_of_memory(error)) &&
        take_ring(end, error)) {
        session_add(&end->client->session, &end->object, &end_ops);
        return end;
    }
    free_end(&end->object);
    return NULL;
}

struct end *end_await_sender(const struct client_listener *listener, bool is_first,
                             struct error *error)
{
    if (!is_first && !daemon_shares_tokens(listener->device->client)) {
        *error = one_connection;
        return NULL;
    }
    return end_new(&(struct end){.device = listener->device,
                                 .owner = listener->owner,
                                 .handle = listener->handle,
                                 .shares_token = !is_first},
                   error);
}

void end_discard(struct end *end)
{
    list_remove(&end->in_attempts);
    session_close(&end->client->session, &end->object, false);
    session_drop(&end->object);
}

static const char *fabric_name(unsigned kind)
{
    static const char *const names[] = {"an unknown fabric", "TCP", "InfiniBand", "RoCE", "EFA"};
    return names[kind < sizeof names / sizeof *names ? kind : 0];
}

static bool check_handle(const struct client *client, const struct handle *handle,
                         struct error *error)
{
    unsigned own = client->session.first.fabric;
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

static struct end *start_attempt(struct client *client, unsigned device, const struct owner *owner,
                                 int traffic_class, struct handle *handle, struct error *error)
{
    struct end shape = {
        .owner = owner, .sends = true, .handle = *handle, .traffic_class = traffic_class};
    if (!check_handle(client, handle, error) ||
        !fill_randomly(client, &shape.nonce, sizeof shape.nonce, error) ||
        !(shape.device = device_use(client, device, error)))
        return NULL;
    shape.nonce |= 1;
    struct end *end = end_new(&shape, error);
    if (end) {
        handle->attempt = end->nonce;
        list_append(&client->attempts, &end->in_attempts);
        copies_prepare(end->device);
    }
    return end;
}

struct end *end_connect(struct client *client, unsigned device, const struct owner *owner,
                        int traffic_class, struct handle *handle, struct error *error)
{
    struct end *end = find_attempt(client, handle);
    if (!end)
        return start_attempt(client, device, owner, traffic_class, handle, error);
    /* Attempts are polled in turn, so the next one is then found first. */
    list_remove(&end->in_attempts);
    list_append(&client->attempts, &end->in_attempts);
    return end;
}

bool end_poll(struct end *end, bool *connected, struct error *error)
{
    bool alive = end_check(end, error);
    *connected = SHARED_ACQUIRE(end->queue.ring->connected);
    if (*connected)
        list_remove(&end->in_attempts);
    return alive || *connected;
}
