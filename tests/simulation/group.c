#include "tests/simulation/group.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/cache.h"
#include "client/lib/listening.h"
#include "client/lib/regions.h"
#include "client/rma/core.h"
#include "client/rma/links.h"
#include "tests/simulation/stream.h"

enum {
    CONTEXTS = 2,
    ACTS_MAX = 12,
    SLOT_SIZE = 20000,
    /* A strand is what one rank does to another in one context. */
    STRANDS = MACHINES_MAX * CONTEXTS,
    /* Each has a slot at both its ends, and a signal word at its target. All add to the last. */
    DATA_SIZE = 2 * STRANDS * ACTS_MAX * SLOT_SIZE,
    TOTAL = STRANDS,
    BLOCKS = MACHINES_MAX + 1,
};

enum area {
    AREA_BLOCKS,
    AREA_DATA,
    AREA_WORDS,
    AREAS,
};

struct act {
    uint32_t size;
    bool is_get, adds_to_total;
    /* 0 for no signal. */
    uint64_t value;
    uint8_t *content;
    struct operation *operation;
};

struct strand {
    struct act acts[ACTS_MAX];
    unsigned count, posted, finished;
    /* Acts that the target has seen a signal for, and the sum of those signals. */
    unsigned covered;
    uint64_t sum;
    bool was_reset;
};

struct member {
    struct activity activity;
    struct rank *rank;
    unsigned number, cards;
    struct group group;
    struct handle handle;
    struct memory memory[AREAS];
    struct client_region *regions[AREAS];
    uint64_t windows[AREAS], total;
    bool resets, is_ready;
    struct strand strands[MACHINES_MAX][CONTEXTS];
};

static struct member *members[MACHINES_MAX];
static struct error error;
static bool is_in_doubt;

static struct strand *strand_of(unsigned from, unsigned to, unsigned context)
{
    return &members[from]->strands[to][context];
}

static size_t slot_of(bool at_target, unsigned other, unsigned context, unsigned act)
{
    return (size_t)(((at_target * MACHINES_MAX + other) * CONTEXTS + context) * ACTS_MAX + act) *
           SLOT_SIZE;
}

static uint8_t *data_of(unsigned rank)
{
    return members[rank]->memory[AREA_DATA].address;
}

static uint64_t *words_of(const struct member *member)
{
    return member->memory[AREA_WORDS].address;
}

/* The one failure that is allowed, since nothing can tell what became of that signal. */
static void warn(const char *text)
{
    require(strstr(text, "neither repeated nor dropped"), "%s", text);
    is_in_doubt = true;
    world.tally.signals_in_doubt++;
}

static void write_script(unsigned from, unsigned to, unsigned context)
{
    struct strand *strand = strand_of(from, to, context);
    strand->count = one_in(3) ? 0 : (unsigned)pick(1, ACTS_MAX);
    for (unsigned i = 0; i < strand->count; i++) {
        struct act *act = &strand->acts[i];
        bool is_last = i + 1 == strand->count;
        act->is_get = !is_last && one_in(5);
        act->value = !act->is_get && (is_last || one_in(2)) ? pick_scale(1, UINT64_C(1) << 40) : 0;
        act->adds_to_total = act->value && !is_last && one_in(3);
        act->size = act->value && one_in(4) ? 0 : (uint32_t)pick_scale(1, SLOT_SIZE);
        act->content = world_alloc(act->size + 1);
        pick_bytes(act->content, act->size);
        members[to]->total += act->adds_to_total ? act->value : 0;
        uint8_t *near = data_of(from) + slot_of(false, to, context, i);
        uint8_t *far = data_of(to) + slot_of(true, from, context, i);
        memcpy(act->is_get ? far : near, act->content, act->size);
        memset(act->is_get ? near : far, POISON, act->size);
    }
}

static bool everyone_listens(void)
{
    for (unsigned i = 0; i < machine_count; i++)
        if (!members[i]->group.words.link.end)
            return false;
    return true;
}

static void begin_listening(struct member *member)
{
    struct group *group = &member->group;
    if (!group->listener) {
        group->client = member->rank->client;
        group->device = rank_device(member->rank, member->cards);
        group->listener = listening_begin(group->client, group->device, NULL, &error);
        require(group->listener, "%s", error.text);
        for (enum area area = 0; area < AREAS; area++) {
            const struct memory *memory = &member->memory[area];
            member->regions[area] = region_open(
                group->listener->device, memory,
                memory->on_gpu ? rank_export(member->rank, memory->address) : NULL, &error);
        }
    }
    if (!member->handle.incarnation && listening_has_verdict(group->listener))
        require(listening_handle(group->listener, &member->handle, &error), "%s", error.text);
    if (member->handle.incarnation)
        require(link_dial(group, &group->words.link, &member->handle, &error), "%s", error.text);
    for (unsigned i = 0; i < machine_count && everyone_listens(); i++)
        rank_wake(members[i]->rank);
}

/* As group_connect and group_register do, without their waits. */
static void join(struct member *member)
{
    struct group *group = &member->group;
    void *handles[MACHINES_MAX];
    for (unsigned i = 0; i < machine_count; i++)
        handles[i] = &members[i]->handle;
    for (enum area area = 0; area < AREAS; area++)
        if (!member->regions[area]->object.accepted)
            return;
    require(core_begin(group, handles, machine_count, member->number, &error), "%s", error.text);
    for (enum area area = 0; area < AREAS; area++) {
        const struct memory *memory = &member->memory[area];
        struct registration *registration = cache_look_up(group->words.link.end, memory);
        cache_add(registration, member->regions[area]);
        if (area == AREA_BLOCKS)
            core_add_blocks(group, (struct block){memory->address, registration}, BLOCKS);
        else
            member->windows[area] = core_add_window(
                group, (struct window){memory->address, memory->size, registration, memory->on_gpu,
                                       .never_reset = area == AREA_WORDS && !member->resets});
    }
    member->is_ready = true;
    group->moves++;
}

static void post(struct member *member, unsigned to, unsigned context, struct strand *strand)
{
    unsigned index = strand->posted++;
    struct act *act = &strand->acts[index];
    uint64_t word = act->adds_to_total ? TOTAL : member->number * CONTEXTS + context;
    struct transfer transfer = {
        to,
        context,
        act->is_get,
        act->value,
        act->size,
        .local = {member->windows[AREA_DATA], slot_of(false, to, context, index)},
        .remote = {member->windows[AREA_DATA], slot_of(true, member->number, context, index)},
        .signal = {member->windows[AREA_WORDS], word * sizeof word},
        act->value};
    trace("rank%d starts act %u to %u in context %u", member->rank->pid, index, to, context);
    require(core_start(&member->group, &transfer, &act->operation, &error), "%s", error.text);
    member->group.moves++;
}

static void act_on(struct member *member, unsigned to, unsigned context)
{
    struct strand *strand = strand_of(member->number, to, context);
    for (bool done = true; done && strand->finished < strand->posted; strand->finished += done) {
        const struct act *act = &strand->acts[strand->finished];
        uint8_t *near = data_of(member->number) + slot_of(false, to, context, strand->finished);
        require(core_test(&member->group, act->operation, &done, &error), "%s", error.text);
        require(!done || !act->is_get || memcmp(near, act->content, act->size) == 0,
                "a get finishes without its data");
        if (done)
            memset(near, POISON, act->size);
    }
    while (strand->posted < strand->count && (strand->finished == strand->posted || one_in(4)))
        post(member, to, context, strand);
}

/* As a kernel that waits for each signal, uses the data, and may reset the word at the end. */
static void watch(struct member *member, unsigned from, unsigned context)
{
    struct strand *strand = strand_of(from, member->number, context);
    uint64_t *word = &words_of(member)[from * CONTEXTS + context];
    while (*word != (strand->was_reset ? 0 : strand->sum)) {
        require(strand->covered < strand->posted && !strand->was_reset && *word > strand->sum,
                "a signal is applied twice, or in part: its word has %" PRIu64, *word);
        const struct act *act = &strand->acts[strand->covered];
        uint8_t *far = data_of(member->number) + slot_of(true, from, context, strand->covered++);
        if (act->is_get)
            continue;
        require(memcmp(far, act->content, act->size) == 0, "a signal comes before its data");
        memset(far, POISON, act->size);
        strand->sum += act->adds_to_total ? 0 : act->value;
        world.tally.signals += act->value != 0;
    }
    if (member->resets && strand->covered == strand->count && !strand->was_reset) {
        *word = 0;
        strand->was_reset = true;
    }
}

static void run(struct activity *activity)
{
    struct member *member = CONTAINER_OF(activity, struct member, activity);
    uint64_t moves = member->group.moves;
    if (!member->group.words.link.end)
        begin_listening(member);
    if (!member->is_ready && everyone_listens())
        join(member);
    if (!member->is_ready)
        return;
    member->group.turns_to_accept = 0;
    core_turn(&member->group);
    for (unsigned other = 0; other < machine_count; other++) {
        for (unsigned context = 0; context < CONTEXTS; context++) {
            watch(member, other, context);
            act_on(member, other, context);
        }
    }
    if (member->group.moves != moves)
        rank_wake(member->rank);
}

static void add_member(unsigned number, unsigned cards)
{
    static const size_t sizes[AREAS] = {(size_t)BLOCKS * BLOCK_SIZE, DATA_SIZE,
                                        (TOTAL + 1) * sizeof(uint64_t)};
    struct member *member = members[number] = WORLD_NEW(struct member);
    member->activity.run = run;
    member->rank = rank_add(machines[number]);
    member->rank->activity = &member->activity;
    member->number = number;
    member->cards = cards;
    member->group.warn = warn;
    member->group.traffic_class = -1;
    member->resets = one_in(2);
    for (enum area area = 0; area < AREAS; area++) {
        bool on_gpu = area != AREA_BLOCKS && machines[number]->gpu_way && !one_in(4);
        member->memory[area] = (struct memory){pages_take(sizes[area]), sizes[area], on_gpu, -1, 0};
    }
    memset(words_of(member), 0, sizes[AREA_WORDS]);
}

/* Sets `from`, `to` and `context` to those of each strand. */
#define EACH_STRAND_OF(machines)                       \
    for (unsigned from = 0; from < (machines); from++) \
        for (unsigned to = 0; to < (machines); to++)   \
            for (unsigned context = 0; context < CONTEXTS; context++)

void group_begin(unsigned cards)
{
    is_in_doubt = false;
    for (unsigned i = 0; i < machine_count; i++)
        add_member(i, cards);
    EACH_STRAND_OF (machine_count)
        write_script(from, to, context);
}

bool group_is_over(void)
{
    EACH_STRAND_OF (machine_count) {
        const struct strand *strand = strand_of(from, to, context);
        if (!members[from]->is_ready || strand->finished < strand->count ||
            strand->covered < strand->count)
            return is_in_doubt;
    }
    return true;
}

static void require_poison(const uint8_t *bytes, size_t size)
{
    require(!size || (*bytes == POISON && memcmp(bytes, bytes + 1, size - 1) == 0),
            "a put or get is repeated after the signal or completion that covered it");
}

void group_end(void)
{
    EACH_STRAND_OF (machine_count) {
        const struct strand *strand = strand_of(from, to, context);
        watch(members[to], from, context);
        for (unsigned i = 0; i < strand->covered && i < strand->finished; i++)
            require_poison(strand->acts[i].is_get ? data_of(from) + slot_of(false, to, context, i)
                                                  : data_of(to) + slot_of(true, from, context, i),
                           strand->acts[i].size);
    }
    for (unsigned i = 0; i < machine_count; i++) {
        require(is_in_doubt || words_of(members[i])[TOTAL] == members[i]->total,
                "a signal is applied twice, or never, to the word that all add to");
        members[i]->rank->activity = NULL;
        core_end(&members[i]->group);
    }
}
