/* The calls of group.h: their locking, their waits, and the thread that stands in for a caller. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/rma/core.h"
#include "client/rma/links.h"
#include "client/rma/operations.h"
#include "client/rma/signal_memory.h"
#include "common/clock.h"
#include "common/thread.h"

#define STAND_IN_AFTER (5 * MILLISECOND)
#define STAND_IN_SPIN (200 * MICROSECOND)
#define SETTLING_MAX SECOND

enum {
    FIRST_SLAB_BLOCKS = 4,
    /* Each doubles the last. */
    SLABS_MAX = 24,
};

struct whole_group {
    struct group group;
    struct block slabs[SLABS_MAX];
    unsigned slab_count;
    pthread_t stand_in;
    bool has_stand_in;
    pthread_cond_t closing;
    bool is_closing, was_served;
    /* It has waited for operations in vain, as after an abort. */
    bool has_given_up;
};

static struct whole_group *whole_of(struct group *group)
{
    return CONTAINER_OF(group, struct whole_group, group);
}

/* A forked child may have got the lock as it was held. */
static bool enter(struct group *group, struct error *error)
{
    if (client_is_inherited(group->client))
        return failed(error, ERROR_USAGE, FORKED_CHILD);
    pthread_mutex_lock(&group->lock);
    return true;
}

static size_t slab_size(unsigned index)
{
    return (size_t)BLOCK_SIZE * FIRST_SLAB_BLOCKS << index;
}

static bool add_slab(struct group *group, struct error *error)
{
    struct whole_group *whole = whole_of(group);
    struct block *slab = &whole->slabs[whole->slab_count];
    struct memory memory = {.size = slab_size(whole->slab_count), .dmabuf_fd = -1};
    memory.address =
        mmap(NULL, memory.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory.address == MAP_FAILED)
        return out_of_memory(error);
    if (!client_register(group->words.link.end, &memory, &slab->registration, error)) {
        munmap(memory.address, memory.size);
        return false;
    }
    slab->bytes = memory.address;
    core_add_blocks(group, *slab, FIRST_SLAB_BLOCKS << whole->slab_count++);
    return true;
}

static void supply_blocks(struct group *group)
{
    struct error error;
    if (add_slab(group, &error))
        return;
    group->wants_blocks = false;
    LIST_EACH (struct peer, peer, &group->peers_in_use, in_group) {
        if (!peer->block.bytes) {
            outgoing_fail(group, peer, &error);
            incoming_fail(group, peer, &error);
        }
    }
}

static void leave(struct group *group)
{
    if (group->wants_blocks)
        supply_blocks(group);
    pthread_mutex_unlock(&group->lock);
}

/* Takes a turn, and lets others have the lock. */
static void pass_time(struct group *group)
{
    core_turn(group);
    leave(group);
    sched_yield();
    pthread_mutex_lock(&group->lock);
}

/* NCCL stops polling while it sets other things up, and a peer may be waiting meanwhile. */
static void *stand_in(void *argument)
{
    struct whole_group *whole = argument;
    struct group *group = &whole->group;
    pthread_mutex_lock(&group->lock);
    while (!whole->is_closing) {
        uint64_t moves = group->moves, moved_at = clock_now();
        bool is_busy = true;
        while (is_busy && !whole->was_served && !whole->is_closing) {
            uint64_t before = group->moves;
            group->turns_to_accept = 0;
            pass_time(group);
            moved_at = group->moves == before ? moved_at : clock_now();
            is_busy = group->moves != moves && clock_now() - moved_at < STAND_IN_SPIN;
        }
        whole->was_served = false;
        if (!whole->is_closing)
            cond_wait_until(&whole->closing, &group->lock, clock_now() + STAND_IN_AFTER);
    }
    pthread_mutex_unlock(&group->lock);
    return NULL;
}

static bool start_stand_in(struct whole_group *whole, struct error *error)
{
    int number = thread_start_masked(&whole->stand_in, stand_in, whole);
    whole->has_stand_in = !number;
    return !number || failed(error, ERROR_SYSTEM, "cannot start a thread: %s", strerror(number));
}

/* Memory is registered on a connection, and this one lasts as long as the group. It must be the
 * listener's first, since the others wait to be accepted. The daemon bounds the wait. */
static bool connect_to_self(struct group *group, const struct handle *handle, struct error *error)
{
    while (link_dial(group, &group->words.link, handle, error)) {
        if (group->words.link.end)
            return true;
        nanosleep(&(struct timespec){0, 100 * MICROSECOND}, NULL);
    }
    return false;
}

struct group *group_listen(struct client *client, unsigned device, uint64_t communicator,
                           void (*warn)(const char *text), struct handle *handle,
                           struct error *error)
{
    struct whole_group *whole = malloc(sizeof *whole);
    if (!whole) {
        (void)out_of_memory(error);
        return NULL;
    }
    *whole = (struct whole_group){.group = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                            .client = client,
                                            .owner.communicator = communicator,
                                            .warn = warn,
                                            .device = device,
                                            .traffic_class = -1}};
    cond_init_monotonic(&whole->closing);
    if (client_listen(client, device, &whole->group.owner, handle, &whole->group.listener, error) &&
        connect_to_self(&whole->group, handle, error))
        return &whole->group;
    group_close(&whole->group, &(struct error){0});
    return NULL;
}

bool group_connect(struct group *group, void *const *handles, unsigned ranks, unsigned rank,
                   struct error *error)
{
    if (group->handles)
        return failed(error, ERROR_USAGE, "that listener has a group already");
    return core_begin(group, handles, ranks, rank, error) && add_slab(group, error) &&
           start_stand_in(whole_of(group), error);
}

void group_set_traffic_class(struct group *group, int traffic_class)
{
    struct error ignored;
    if (!enter(group, &ignored))
        return;
    group->traffic_class = traffic_class < 0 ? -1 : traffic_class;
    leave(group);
}

static bool is_in_use(const struct group *group, uint64_t handle)
{
    struct error ignored;
    const struct window *window = core_find_window(group, handle, &ignored);
    return handle ? window && (window->users || client_is_using(window->registration))
                  : group->unfinished;
}

/* NCCL ends its polling without testing its last operations, such as a barrier's signals. This
 * waits for those that use the window, or with a handle of 0 for all. */
static void settle(struct group *group, uint64_t handle)
{
    struct whole_group *whole = whole_of(group);
    for (uint64_t since = clock_now(); !whole->has_given_up && is_in_use(group, handle);) {
        pass_time(group);
        whole->has_given_up = clock_now() - since > SETTLING_MAX;
    }
}

bool group_close(struct group *group, struct error *error)
{
    struct whole_group *whole = whole_of(group);
    if (!enter(group, error))
        return false;
    settle(group, 0);
    whole->is_closing = true;
    pthread_cond_signal(&whole->closing);
    pthread_mutex_unlock(&group->lock);
    if (whole->has_stand_in)
        pthread_join(whole->stand_in, NULL);
    bool closed = client_reclaim(group->client, &group->owner, error);
    for (unsigned i = 0; i < whole->slab_count; i++)
        munmap(whole->slabs[i].bytes, slab_size(i));
    core_end(group);
    pthread_cond_destroy(&whole->closing);
    free(whole);
    return closed;
}

static bool make_window(struct group *group, struct memory memory, enum window_use use,
                        struct window *window, struct error *error)
{
    Ferry__GpuWay way = client_device(group->client, group->device)->gpu_way;
    bool needs_import =
        way == FERRY__GPU_WAY__GPU_WAY_STAGED || way == FERRY__GPU_WAY__GPU_WAY_PEERMEM;
    if (memory.on_gpu && use != WINDOW_FOR_DATA && needs_import &&
        !signal_memory_make_reachable(&memory, error))
        return false;
    struct registration *registration;
    if (!client_register(group->words.link.end, &memory, &registration, error))
        return false;
    *window = (struct window){memory.address, memory.size, registration, memory.on_gpu,
                              .never_reset = use == WINDOW_FOR_SIGNALS_NEVER_RESET};
    return true;
}

bool group_register(struct group *group, const struct memory *memory, enum window_use use,
                    uint64_t *handle, struct error *error)
{
    struct window window = {0};
    *handle = 0;
    if (client_is_inherited(group->client))
        return failed(error, ERROR_USAGE, FORKED_CHILD);
    bool is_made = make_window(group, *memory, use, &window, error);
    pthread_mutex_lock(&group->lock);
    uint64_t made = core_add_window(group, window);
    leave(group);
    if (is_made && !made) {
        client_deregister(window.registration, error);
        return out_of_memory(error);
    }
    *handle = is_made ? made : 0;
    return is_made;
}

bool group_deregister(struct group *group, uint64_t handle, struct error *error)
{
    if (!enter(group, error))
        return false;
    if (handle)
        settle(group, handle);
    struct window *window = core_find_window(group, handle, error);
    /* Under the lock, since it may cancel requests. */
    bool released = window && client_deregister(window->registration, error);
    if (window)
        core_remove_window(window);
    leave(group);
    return released;
}

bool group_start(struct group *group, const struct transfer *transfer, struct operation **operation,
                 struct error *error)
{
    if (!enter(group, error))
        return false;
    bool started = core_start(group, transfer, operation, error);
    leave(group);
    return started;
}

bool group_test(struct group *group, struct operation *operation, bool *done, struct error *error)
{
    if (!enter(group, error))
        return false;
    bool is_sound = core_test(group, operation, done, error);
    leave(group);
    return is_sound;
}

void group_progress(struct group *group)
{
    struct error ignored;
    if (!enter(group, &ignored))
        return;
    whole_of(group)->was_served = true;
    core_turn(group);
    leave(group);
}

bool group_has_failed(const struct group *group)
{
    return group->has_failed;
}
