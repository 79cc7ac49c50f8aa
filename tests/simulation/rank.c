#include "tests/simulation/rank.h"

#include <string.h>
#include <sys/mman.h>

#include "proto/version.h"
#include "tests/simulation/stream.h"

enum {
    ARENAS_MAX = 32
};

/* Kept from seed to seed, like their pages. */
static struct arena *arenas[ARENAS_MAX];
static unsigned arenas_used;
static pid_t last_pid;

void ranks_begin(void)
{
    arenas_used = 0;
    last_pid = 0;
}

static void fire(struct timer *timer);

struct rank *rank_add(struct machine *machine)
{
    struct rank *rank = WORLD_NEW(struct rank);
    *rank =
        (struct rank){.timer.fire = fire, .machine = machine, .pid = ++last_pid, .job_class = ""};
    list_append(&machine->ranks, &rank->in_machine);
    rank_wake(rank);
    return rank;
}

void rank_wake(struct rank *rank)
{
    if (!rank->exited)
        timer_set(&rank->timer, world.now + pick(1, 16 * MICROSECOND));
}

static struct claim *claim_new(struct rank *rank, enum claim_kind kind)
{
    struct claim *claim = WORLD_NEW(struct claim);
    claim->kind = kind;
    claim->id = ++rank->last_id;
    list_append(&rank->claims[kind], &claim->in_rank);
    rank->has_news = true;
    return claim;
}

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

struct claim *rank_device(struct rank *rank, unsigned cards)
{
    LIST_EACH (struct claim, device, &rank->claims[CLAIM_DEVICE], in_rank)
        if (device->cards == cards)
            return device;
    struct claim *claim = claim_new(rank, CLAIM_DEVICE);
    claim->cards = cards;
    claim->memory = take_arena();
    claim->doorbell = file_new_event();
    ferry__device__init(&claim->device);
    claim->device.id = claim->id;
    claim->device.order = rank->order;
    claim->device.nics = world_alloc(CARDS_MAX * sizeof(void *));
    for (unsigned i = 0; i < rank->machine->card_count; i++) {
        if (cards >> i & 1) {
            Ferry__NicKey *key = WORLD_NEW(Ferry__NicKey);
            *key = nic_key(&rank->machine->cards[i].info);
            claim->device.nics[claim->device.n_nics++] = key;
        }
    }
    return claim;
}

struct claim *rank_claim_region(struct rank *rank, void *memory, size_t size, bool on_gpu)
{
    struct claim *claim = claim_new(rank, CLAIM_REGION);
    ferry__region__init(&claim->region);
    claim->region.id = claim->id;
    claim->region.kind = on_gpu ? FERRY__REGION__KIND__GPU : FERRY__REGION__KIND__SHADOW;
    claim->region.address = (uintptr_t)memory;
    claim->region.length = size;
    claim->region.dmabuf = on_gpu && rank->machine->gpu_way == FERRY__GPU_WAY__GPU_WAY_DMABUF;
    claim->memory = !on_gpu || claim->region.dmabuf ? memory : NULL;
    return claim;
}

struct claim *rank_claim_end(struct rank *rank, unsigned cards, struct queue *queue)
{
    struct claim *device = rank_device(rank, cards), *claim = claim_new(rank, CLAIM_END);
    unsigned ring = (unsigned)__builtin_ctzll(~device->rings);
    device->rings |= UINT64_C(1) << ring;
    queue_init(queue, device->memory, ring, device->doorbell);
    memset(queue->ring, 0, sizeof *queue->ring);
    ferry__end__init(&claim->end);
    claim->end.id = claim->id;
    claim->end.device = device->id;
    claim->end.ring = ring;
    return claim;
}

void rank_free_ring(struct rank *rank, unsigned cards, struct queue *queue)
{
    rank_device(rank, cards)->rings &= ~(UINT64_C(1) << (queue->ring - queue->arena->rings));
    queue->ring = NULL;
}

void rank_close(struct rank *rank, struct claim *claim)
{
    if (claim->closing)
        return;
    claim->closing = rank->has_news = true;
    claim->told = false;
    claim->gone = claim->refusal;
}

static void tell(struct rank *rank, struct claim *claim)
{
    Ferry__Request request = FERRY__REQUEST__INIT;
    Ferry__Release release = FERRY__RELEASE__INIT;
    if (claim->kind == CLAIM_DEVICE) {
        request.kind_case = FERRY__REQUEST__KIND_DEVICE;
        request.device = &claim->device;
    } else if (claim->kind == CLAIM_END) {
        request.kind_case = FERRY__REQUEST__KIND_END;
        request.end = &claim->end;
        claim->end.close = claim->closing;
    } else if (claim->closing) {
        request.kind_case = FERRY__REQUEST__KIND_RELEASE;
        request.release = &release;
        release.id = claim->id;
    } else {
        request.kind_case = FERRY__REQUEST__KIND_REGION;
        request.region = &claim->region;
    }
    struct parcel *parcel = channel_put(rank->channel, &request.base);
    if (parcel && !claim->closing) {
        parcel->memory = claim->memory;
        parcel->doorbell = claim->doorbell;
    }
    claim->told = true;
}

static void take_outcome(struct rank *rank, const Ferry__Outcome *outcome)
{
    trace("rank%d: %u is %s %s", rank->pid, outcome->id, outcome->gone ? "gone" : "answered",
          outcome->error);
    for (int kind = 0; kind < CLAIM_KINDS; kind++) {
        LIST_EACH (struct claim, claim, &rank->claims[kind], in_rank) {
            if (claim->id != outcome->id || claim->closing != (bool)outcome->gone)
                continue;
            claim->gone = outcome->gone;
            claim->accepted |= !outcome->failure;
            claim->refusal = outcome->failure ? outcome->error : NULL;
        }
    }
}

static void take_welcome(struct rank *rank, const Ferry__Welcome *welcome)
{
    rank->incarnation = welcome->incarnation;
    rank->welcomed = rank->has_news = true;
    for (int kind = 0; kind < CLAIM_KINDS; kind++)
        LIST_EACH (struct claim, claim, &rank->claims[kind], in_rank)
            claim->told = false;
}

static void hear(struct rank *rank)
{
    for (const struct parcel *parcel; rank->channel && (parcel = channel_take(rank->channel));) {
        if (parcel->is_last) {
            channel_close(rank->channel);
            rank->channel = NULL;
            rank->welcomed = false;
            rank->attach_at = NEVER;
            return;
        }
        const Ferry__Reply *reply = (void *)parcel_open(parcel, &ferry__reply__descriptor);
        require(reply->kind_case != FERRY__REPLY__KIND_ERROR, "rank%d is dismissed: %s", rank->pid,
                reply->error);
        if (reply->kind_case == FERRY__REPLY__KIND_WELCOME)
            take_welcome(rank, reply->welcome);
        else if (reply->kind_case == FERRY__REPLY__KIND_OUTCOME)
            take_outcome(rank, reply->outcome);
    }
}

static void attach(struct rank *rank)
{
    if (rank->attach_at == NEVER && rank->machine->node)
        rank->attach_at = world.now + pick_scale(10 * MICROSECOND, 10 * MILLISECOND);
    if (world.now < rank->attach_at) {
        timer_set(&rank->timer, rank->attach_at);
        return;
    }
    rank->channel = machine_call(rank->machine, rank->pid, false, &rank->timer);
    if (!rank->channel)
        return;
    Ferry__Hello hello = FERRY__HELLO__INIT;
    Ferry__Request request = FERRY__REQUEST__INIT;
    hello.oldest_version = hello.newest_version = CLIENT_VERSION;
    hello.resuming = rank->incarnation != 0;
    hello.job_class = (char *)rank->job_class;
    request.kind_case = FERRY__REQUEST__KIND_HELLO;
    request.hello = &hello;
    channel_put(rank->channel, &request.base);
}

void rank_run(struct rank *rank)
{
    if (rank->exited)
        return;
    hear(rank);
    LIST_EACH (struct side, side, &rank->sides, in_rank)
        side_run(side);
    if (!rank->welcomed || !rank->has_news)
        return;
    rank->has_news = false;
    for (int kind = 0; kind < CLAIM_KINDS; kind++)
        LIST_EACH (struct claim, claim, &rank->claims[kind], in_rank)
            if (!claim->told && !claim->gone && !claim->refusal)
                tell(rank, claim);
}

/* Attaching enters the daemon, so it is not for a rank that interrupts one of its calls. */
static void fire(struct timer *timer)
{
    struct rank *rank = CONTAINER_OF(timer, struct rank, timer);
    rank_run(rank);
    if (!rank->channel && !rank->exited)
        attach(rank);
}

void rank_exit(struct rank *rank)
{
    if (rank->exited)
        return;
    trace("rank%d exits", rank->pid);
    rank->exited = true;
    if (rank->channel)
        channel_close(rank->channel);
    LIST_EACH (struct side, side, &rank->sides, in_rank)
        side_die(side);
}
