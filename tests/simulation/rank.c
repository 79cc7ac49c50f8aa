#include "tests/simulation/rank.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/lib/conversation.h"
#include "client/lib/devices.h"
#include "client/lib/lifetime.h"
#include "client/lib/memfd.h"
#include "tests/simulation/stream.h"

enum {
    ARENAS_MAX = 32,
    SHADOWS_BYTES = 32 << 20,
};

/* Kept from seed to seed, like their pages. */
static struct arena *arenas[ARENAS_MAX];
static unsigned arenas_used;
static pid_t last_pid;

REPLACES(memfd_ensure);
REPLACES(memfd_map);
REPLACES(memfd_unmap);
REPLACES(memfd_fill);
REPLACES(memfd_discard);

static struct arena *take_arena(void)
{
    require(arenas_used < ARENAS_MAX, "the simulation is out of arenas");
    struct arena **arena = &arenas[arenas_used++];
    if (!*arena)
        *arena = mmap(NULL, sizeof **arena, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(*arena != MAP_FAILED, "the simulation cannot map an arena");
    return memset(*arena, 0, offsetof(struct arena, rings));
}

bool __wrap_memfd_ensure(int *fd, const char *name, uint64_t size, struct error *error)
{
    (void)error;
    bool is_arena = strcmp(name, "ferry-rings") == 0;
    require(is_arena || size <= SHADOWS_BYTES, "the simulation is out of shadows");
    if (*fd < 0)
        *fd = file_new_memory(is_arena ? take_arena() : pages_take(SHADOWS_BYTES));
    return true;
}

void *__wrap_memfd_map(int fd, uint64_t offset, uint64_t size, struct error *error)
{
    (void)size, (void)error;
    return file_memory(fd) + offset;
}

void __wrap_memfd_unmap(void *memory, uint64_t size)
{
    (void)memory, (void)size;
}

bool __wrap_memfd_fill(int fd, uint64_t offset, const void *from, uint64_t size,
                       struct error *error)
{
    (void)error;
    memcpy(file_memory(fd) + offset, from, size);
    world.tally.shadows_filled++;
    return true;
}

void __wrap_memfd_discard(int fd, uint64_t offset, uint64_t size)
{
    memset(file_memory(fd) + offset, 0, size);
}

static struct rank *rank_of(struct client_platform *platform)
{
    return CONTAINER_OF(platform, struct rank, platform);
}

static uint64_t platform_now(struct client_platform *platform)
{
    (void)platform;
    return world.now / MILLISECOND;
}

static bool platform_random(struct client_platform *platform, void *bytes, size_t size)
{
    (void)platform;
    pick_bytes(bytes, size);
    return true;
}

static void platform_wake(struct client_platform *platform)
{
    rank_wake(rank_of(platform));
}

static int platform_connect(struct client_platform *platform)
{
    struct rank *rank = rank_of(platform);
    rank->channel = machine_call(rank->machine, rank->pid, false, &rank->timer);
    rank->daemon = machine_process(rank->machine);
    return rank->channel ? 0 : ECONNREFUSED;
}

static enum send_result platform_send(struct client_platform *platform,
                                      const Ferry__Request *request, const int *fds,
                                      unsigned fd_count)
{
    struct rank *rank = rank_of(platform);
    if (request->kind_case != FERRY__REQUEST__KIND_HELLO && one_in(16)) {
        rank_wake(rank);
        return SEND_LATER;
    }
    struct parcel *parcel = channel_put(rank->channel, &request->base);
    if (parcel) {
        parcel->memory = fd_count > 0 ? file_memory(fds[0]) : NULL;
        parcel->doorbell = fd_count > 1 ? fds[1] : 0;
    }
    return SENT;
}

static enum frame_status platform_receive(struct client_platform *platform,
                                          const Ferry__Reply **reply)
{
    struct rank *rank = rank_of(platform);
    const struct parcel *parcel = channel_take(rank->channel);
    if (!parcel || parcel->is_last)
        return parcel ? FRAME_CLOSED : FRAME_AGAIN;
    *reply = (void *)parcel_open(parcel, &ferry__reply__descriptor);
    require((*reply)->kind_case != FERRY__REPLY__KIND_ERROR, "rank%d is dismissed: %s", rank->pid,
            (*reply)->error);
    if ((*reply)->kind_case == FERRY__REPLY__KIND_OUTCOME) {
        const Ferry__Outcome *outcome = (*reply)->outcome;
        trace("rank%d: %u is %s %s", rank->pid, outcome->id,
              outcome->gone      ? "gone"
              : outcome->stopped ? "stopped"
                                 : "answered",
              outcome->error);
    }
    return FRAME_READY;
}

static bool platform_daemon_has_exited(struct client_platform *platform)
{
    return rank_of(platform)->daemon->dead;
}

static void platform_hang_up(struct client_platform *platform)
{
    struct rank *rank = rank_of(platform);
    if (rank->channel)
        channel_close(rank->channel);
    rank->channel = NULL;
}

/* A stream may name any card, even one that was down when the job's first daemon started. */
static void take_cards(struct rank *rank)
{
    struct daemon_info *first = &rank->client->session.first;
    struct error error;
    first->nic_count = rank->machine->card_count;
    for (unsigned i = 0; i < first->nic_count; i++) {
        const struct nic_info *card = &rank->machine->cards[i].info;
        first->nics[i] = (struct offered_nic){.guid = card->guid, .port = card->port};
        memcpy(first->nics[i].name, card->name, sizeof card->name);
    }
    rank->client->order = rank->order;
    require(devices_begin(rank->client, &error), "%s", error.text);
}

static void step(struct rank *rank)
{
    struct session *session = &rank->client->session;
    unsigned pause = conversation_step(session);
    require(session->state != SESSION_FAILED, "rank%d: %s", rank->pid, session->lost_why.text);
    timer_set(&rank->timer, world.now + pause * MILLISECOND + (pause ? 0 : pick(1, MILLISECOND)));
    if (session->state == SESSION_ATTACHED && !rank->client->device_count)
        take_cards(rank);
}

static void run_sides(struct rank *rank)
{
    if (!rank->client->device_count)
        return;
    LIST_EACH (struct side, side, &rank->sides, in_rank)
        side_run(side);
    if (rank->activity)
        rank->activity->run(rank->activity);
}

void rank_run(struct rank *rank)
{
    if (rank->exited || rank->suspended || !rank->client)
        return;
    /* Calling enters the daemon, which is in the middle of something. */
    if (rank->client->session.state != SESSION_CALLING)
        step(rank);
    run_sides(rank);
}

static void fire(struct timer *timer)
{
    struct rank *rank = CONTAINER_OF(timer, struct rank, timer);
    if (rank->exited || rank->suspended)
        return;
    if (!rank->client) {
        struct attach_options options = {.timeout_ms = UINT64_MAX};
        snprintf(options.job_class, sizeof options.job_class, "%s", rank->job_class);
        rank->client = client_new(&rank->platform, &options);
        require(rank->client, "the simulation is out of memory");
    }
    step(rank);
    run_sides(rank);
}

void ranks_begin(void)
{
    arenas_used = 0;
    last_pid = 0;
}

/* The next seed takes the arenas for new, so rings that the library gave up are cleared here. */
static void free_client(struct client *client)
{
    for (unsigned i = 0; i < client->known_count; i++) {
        const struct client_device *device = client->known_devices[i];
        for (uint64_t left = device->rings_in_use[0]; left; left &= left - 1)
            memset(&device->arena->rings[__builtin_ctzll(left)], 0, sizeof(struct ring));
    }
    client_free(client);
}

void ranks_end(void)
{
    for (unsigned i = 0; i < machine_count; i++)
        LIST_EACH (struct rank, rank, &machines[i]->ranks, in_machine)
            if (rank->client)
                free_client(rank->client);
}

struct rank *rank_add(struct machine *machine)
{
    struct rank *rank = WORLD_NEW(struct rank);
    *rank = (struct rank){.job_class = "",
                          .timer.fire = fire,
                          .machine = machine,
                          .pid = ++last_pid,
                          .platform = {.now = platform_now,
                                       .random = platform_random,
                                       .wake = platform_wake,
                                       .connect = platform_connect,
                                       .send = platform_send,
                                       .receive = platform_receive,
                                       .daemon_has_exited = platform_daemon_has_exited,
                                       .hang_up = platform_hang_up}};
    list_append(&machine->ranks, &rank->in_machine);
    rank_wake(rank);
    return rank;
}

void rank_wake(struct rank *rank)
{
    if (!rank->exited && !rank->suspended)
        timer_set(&rank->timer, world.now + pick(1, 16 * MICROSECOND));
}

void rank_suspend(struct rank *rank)
{
    trace("rank%d is suspended", rank->pid);
    rank->suspended = true;
}

void rank_resume(struct rank *rank)
{
    trace("rank%d goes on", rank->pid);
    rank->suspended = false;
    rank_wake(rank);
}

void rank_exit(struct rank *rank)
{
    if (rank->exited)
        return;
    trace("rank%d exits", rank->pid);
    rank->exited = true;
    platform_hang_up(&rank->platform);
    LIST_EACH (struct side, side, &rank->sides, in_rank)
        side_die(side);
}

unsigned rank_device(struct rank *rank, unsigned cards)
{
    int members[CARDS_MAX], count = 0;
    unsigned index = (unsigned)__builtin_ctz(cards);
    struct error error;
    for (int card = 0; card < CARDS_MAX; card++)
        if (cards >> card & 1)
            members[count++] = card;
    require(count == 1 || devices_join(rank->client, members, count, &index, &error), "%s",
            error.text);
    return index;
}

struct gpu_export *rank_export(const struct rank *rank, void *memory)
{
    struct gpu_export *export = calloc(1, sizeof *export);
    require(export, "the simulation is out of memory");
    export->has_dmabuf = rank->machine->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF;
    if (export->has_dmabuf)
        export->fds[export->fd_count++] = file_new_memory(memory);
    return export;
}
