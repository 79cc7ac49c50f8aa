/* The calls of client.h, apart from the data path: their locking, and their waits. */
#include <stdlib.h>

#include "client/lib/cache.h"
#include "client/lib/devices.h"
#include "client/lib/ends.h"
#include "client/lib/lifetime.h"
#include "client/lib/listening.h"
#include "client/lib/monitor.h"
#include "client/lib/regions.h"
#include "client/lib/requests.h"
#include "common/clock.h"

static void lock(struct client *client)
{
    pthread_mutex_lock(&client->session.lock);
}

static void unlock(struct client *client)
{
    pthread_mutex_unlock(&client->session.lock);
}

static bool start(struct client *client, struct error *error)
{
    lock(client);
    bool started = monitor_attach(client->monitor, &client->session, error) &&
                   devices_begin(client, error) && monitor_start(client->monitor, error);
    unlock(client);
    if (!started)
        monitor_close(client->monitor);
    return started;
}

struct client *client_open(const struct attach_options *options, struct error *error)
{
    struct monitor *monitor = malloc(sizeof *monitor);
    if (monitor)
        monitor_init(monitor);
    struct client *client = monitor ? client_new(&monitor->platform, options) : NULL;
    if (client) {
        client->monitor = monitor;
        if (start(client, error))
            return client;
        client_free(client);
    } else {
        (void)out_of_memory(error);
    }
    free(monitor);
    return NULL;
}

void client_before_fork(struct client *client)
{
    lock(client);
}

void client_after_fork(struct client *client, bool in_child)
{
    if (in_child) {
        client->inherited = true;
        monitor_close(client->monitor);
        client_close_files(client);
    }
    unlock(client);
}

bool client_is_inherited(const struct client *client)
{
    return client->inherited;
}

const struct daemon_info *client_daemon(const struct client *client)
{
    return &client->session.first;
}

void client_set_order(struct client *client, enum write_order order)
{
    lock(client);
    client->order = order;
    unlock(client);
}

unsigned client_device_count(struct client *client)
{
    lock(client);
    unsigned count =
        client->joins_are_stale ? client->session.first.nic_count : client->device_count;
    unlock(client);
    return count;
}

const struct device_info *client_device(struct client *client, unsigned index)
{
    lock(client);
    const struct device_info *info =
        index < client->device_count ? &client->devices[index]->info : NULL;
    unlock(client);
    return info;
}

bool client_join_devices(struct client *client, const int *members, int count, unsigned *index,
                         struct error *error)
{
    lock(client);
    bool joined = devices_join(client, members, count, index, error);
    unlock(client);
    return joined;
}

void client_forget_joins(struct client *client)
{
    lock(client);
    client->joins_are_stale = true;
    unlock(client);
}

struct membership *client_join(struct client *client, uint64_t communicator, unsigned rank,
                               unsigned ranks)
{
    lock(client);
    struct membership *membership =
        progress_join(&client->session.progress, communicator, rank, ranks);
    unlock(client);
    return membership;
}

void client_leave(struct membership *membership)
{
    struct client *client = CONTAINER_OF(membership->progress, struct client, session.progress);
    lock(client);
    progress_leave(membership);
    unlock(client);
}

void client_note_exit(struct client *client, int status)
{
    /* A signal handler may call exit on a thread that holds the lock. */
    uint64_t latest = clock_read(CLOCK_REALTIME) + 100 * MILLISECOND;
    struct timespec until = {(time_t)(latest / SECOND), (long)(latest % SECOND)};
    if (pthread_mutex_timedlock(&client->session.lock, &until) != 0)
        return;
    for (unsigned i = 0; i < client->known_count; i++)
        if (client->known_devices[i]->arena)
            SHARED_SET(client->known_devices[i]->arena->exiting, 1 + ((uint32_t)status & 0xff));
    unlock(client);
}

/* What a call has closed so far. */
struct closes {
    /* It cut a request short, and must fail unless the daemon confirms that. */
    bool in_use;
    bool has_gpu_memory;
};

static bool await_closes(struct client *client, struct closes closes, struct error *error)
{
    struct session *session = &client->session;
    uint64_t last = session->last_close;
    session_tick(session);
    session->close_waiters++;
    while (session_awaits_closes(session, last, closes.in_use || closes.has_gpu_memory))
        monitor_wait(client->monitor);
    session_tick(session);
    session->close_waiters--;
    return !closes.in_use || session_closes_are_safe(session, last, error);
}

bool client_listen(struct client *client, unsigned device, const struct owner *owner,
                   struct handle *handle, struct client_listener **listener, struct error *error)
{
    lock(client);
    *listener = listening_begin(client, device, owner, error);
    while (*listener && !listening_has_verdict(*listener))
        monitor_wait(client->monitor);
    if (*listener && !listening_handle(*listener, handle, error)) {
        listening_discard(*listener);
        *listener = NULL;
    }
    unlock(client);
    return *listener;
}

bool client_connect(struct client *client, unsigned device, const struct owner *owner,
                    int traffic_class, struct handle *handle, struct end **sender,
                    struct error *error)
{
    bool connected = false;
    lock(client);
    struct end *end = end_connect(client, device, owner, traffic_class, handle, error);
    bool alive = end && end_poll(end, &connected, error);
    if (end && !alive)
        end_discard(end);
    unlock(client);
    *sender = connected ? end : NULL;
    return alive;
}

bool client_accept(struct client_listener *listener, struct end **receiver, struct error *error)
{
    struct client *client = listener->device->client;
    *receiver = NULL;
    if (!client_is_own(client, error))
        return false;
    lock(client);
    bool alive = listening_accept(listener, receiver, error);
    unlock(client);
    return alive;
}

bool client_close_listener(struct client_listener *listener, struct error *error)
{
    struct client *client = listener->device->client;
    if (!client_is_own(client, error))
        return false;
    lock(client);
    bool may_have_a_peer = listener->next;
    listening_discard(listener);
    bool closed = !may_have_a_peer || await_closes(client, (struct closes){0}, error);
    unlock(client);
    return closed;
}

static void close_end(struct end *end, struct closes *closes)
{
    bool in_use = requests_untie(end, NULL) && !end_is_stopped(end);
    closes->in_use |= in_use;
    cache_orphan(end);
    session_close(&end->client->session, &end->object, in_use);
    end_discard(end);
}

bool client_close(struct end *end, struct error *error)
{
    struct client *client = end->client;
    struct closes closes = {0};
    if (!client_is_own(client, error))
        return false;
    lock(client);
    close_end(end, &closes);
    bool closed = await_closes(client, closes, error);
    unlock(client);
    return closed;
}

/* NCCL has no way to cancel a request: after an abort it just deregisters. */
static void cancel_on(struct end *end, const struct registration *registration)
{
    static const struct error why = {ERROR_USAGE,
                                     "a buffer was deregistered while a request used it"};
    if (end->object.dropped || !requests_untie(end, registration))
        return;
    session_close(&end->client->session, &end->object, !end_is_stopped(end));
    end_fail(end, &why);
}

static void cancel_requests(struct registration *registration)
{
    struct end *likeliest = cache_connection(registration);
    if (likeliest)
        cancel_on(likeliest, registration);
    LIST_EACH (struct end, end, &registration->client->session.objects[OBJECT_END],
               object.in_kind) {
        if (!registration->pending)
            break;
        cancel_on(end, registration);
    }
}

static void discard_region(struct client_region *region, struct closes *closes)
{
    if (!region)
        return;
    closes->has_gpu_memory |= region->gpu != NULL;
    region_discard(region);
}

static void release(struct registration *registration, struct closes *closes)
{
    if (registration->pending)
        cancel_requests(registration);
    closes->in_use |= registration->was_in_use;
    discard_region(cache_release(registration), closes);
}

bool client_deregister(struct registration *registration, struct error *error)
{
    struct client *client = registration->client;
    struct client_region *unused = NULL;
    struct closes closes = {0};
    if (!client_is_own(client, error))
        return false;
    bool is_quiet = !registration->pending && !registration->was_in_use;
    if (is_quiet && !(unused = cache_release(registration)))
        return true;
    lock(client);
    if (is_quiet)
        discard_region(unused, &closes);
    else
        release(registration, &closes);
    bool released = await_closes(client, closes, error);
    unlock(client);
    return released;
}

bool client_reclaim(struct client *client, const struct owner *owner, struct error *error)
{
    struct list *objects = client->session.objects, orphans = {0};
    struct closes closes = {0};
    lock(client);
    LIST_EACH (struct client_listener, listener, &objects[OBJECT_LISTENER], object.in_kind)
        if (listener->owner == owner && !listener->object.dropped)
            listening_discard(listener);
    LIST_EACH (struct end, end, &objects[OBJECT_END], object.in_kind)
        if (end->owner == owner && !end->object.dropped)
            close_end(end, &closes);
    cache_take_orphans(&client->cache, owner, &orphans);
    LIST_EACH (struct registration, registration, &orphans, in_holder)
        release(registration, &closes);
    bool closed = await_closes(client, closes, error);
    unlock(client);
    return closed;
}

/* Before it had a finalize, NCCL gave no sign of being done with what it left registered. */
static void discard_freed_gpu_memory(struct client *client)
{
    for (struct client_region *region; (region = cache_take_freed(&client->cache));) {
        lock(client);
        region_discard(region);
        unlock(client);
    }
}

static struct client_region *register_anew(struct end *end, const struct memory *memory,
                                           struct error *error)
{
    struct client *client = end->client;
    struct gpu_export *gpu = NULL;
    if (memory->on_gpu) {
        discard_freed_gpu_memory(client);
        if (!(gpu = gpu_export(memory, &end->device->info, error)))
            return NULL;
    }
    lock(client);
    struct client_region *region = region_open(end->device, memory, gpu, error);
    while (region && !session_has_verdict(&client->session, &region->object))
        monitor_wait(client->monitor);
    if (region && !session_check(&region->object, error)) {
        region_discard(region);
        region = NULL;
    }
    unlock(client);
    return region;
}

/* A GPU buffer can be freed while it is registered, and another then gets its address. */
static struct registration *look_up(struct end *end, const struct memory *memory)
{
    for (;;) {
        struct registration *found = cache_look_up(end, memory);
        struct error ignored;
        if (!found || !found->region || !memory->on_gpu ||
            gpu_export_is_current(found->region->gpu, found->start, found->end))
            return found;
        cache_evict(found->region);
        client_deregister(found, &ignored);
    }
}

bool client_register(struct end *end, const struct memory *memory,
                     struct registration **registration, struct error *error)
{
    uintptr_t last;
    *registration = NULL;
    if (!client_is_own(end->client, error))
        return false;
    if ((memory->size && !memory->address) ||
        __builtin_add_overflow((uintptr_t)memory->address, memory->size, &last))
        return failed(error, ERROR_USAGE, "cannot register %zu bytes at %p", memory->size,
                      memory->address);
    if (memory->on_gpu && end->device->info.gpu_way == FERRY__GPU_WAY__GPU_WAY_NONE)
        return failed(error, ERROR_USAGE,
                      "NIC %s does not take GPU memory; `ferryctl doctor` says why",
                      end->device->info.name);

    struct registration *made = look_up(end, memory);
    if (!made)
        return out_of_memory(error);
    if (made->region) {
        __atomic_fetch_add(&end->device->arena->cache_hits, 1, __ATOMIC_RELAXED);
    } else if (memory->size) {
        struct client_region *region = register_anew(end, memory, error);
        if (!region) {
            cache_release(made);
            return false;
        }
        cache_add(made, region);
    }
    *registration = made;
    return true;
}
