/* The registration cache against a model: random registering, releasing, unmapping, remapping and
 * finalizing, with checks of where the bytes land.
 *
 * usage: [FERRY_TEST_SEEDS=N] test_cache_model [CASE...] */
#include <stdio.h>
#include <sys/mman.h>

#include "tests/integration/scene.h"

enum {
    BLOCK = 8 << 10,
    BLOCKS = 16,
    ARENA = BLOCKS * BLOCK,
    HELD_MAX = 8,
    /* The first lasts, and holds the other end of each message. */
    COMMUNICATORS = 3,
    STEPS = 120,
};

static struct communicator {
    struct plugin plugin;
    struct loop loop;
} communicators[COMMUNICATORS];

static struct held {
    struct buffer buffer;
    struct communicator *communicator;
} held[HELD_MAX];

static unsigned held_count, seed, step;
/* Whether communicators end with registrations left, or else regions outlive their first one. */
static bool abandons, releases_in_any_order;
static uint8_t *arena, model[ARENA];
static bool is_mapped[BLOCKS];
static struct buffer outside;
static struct blocks {
    size_t first, last;
} recent;

static size_t pick(size_t least, size_t most)
{
    return least + (size_t)random() % (most - least + 1);
}

/* Faults need several moves on the same memory, so most begin in the blocks of a recent one. */
static size_t pick_block(void)
{
    return pick(0, 3) ? pick(recent.first, recent.last) : pick(0, BLOCKS - 1);
}

static size_t offset_of(const struct buffer *buffer)
{
    return (size_t)(buffer->address - arena);
}

static void require_bytes(const uint8_t *bytes, const uint8_t *expected, size_t size)
{
    if (memcmp(bytes, expected, size) != 0)
        FAIL("wrong bytes, at step %u of seed %u", step, seed);
}

static void begin_communicator(struct communicator *communicator)
{
    *communicator = (struct communicator){job, loop_open()};
}

static void release(struct held *one)
{
    size_t offset = offset_of(&one->buffer);
    recent = (struct blocks){offset / BLOCK, (offset + one->buffer.size - 1) / BLOCK};
    buffer_deregister(&one->buffer);
    *one = held[--held_count];
}

/* Whole blocks nest often, and odd ranges share pages. */
static void register_some(void)
{
    size_t first = pick_block(), last = first;
    if (held_count == HELD_MAX || !is_mapped[first])
        return;
    for (size_t more = pick(0, 1) ? pick(1, 7) : 0;
         more && last + 1 < BLOCKS && is_mapped[last + 1]; more--)
        last++;
    if (last > first)
        recent = (struct blocks){first, last};
    size_t start = first * BLOCK, end = (last + 1) * BLOCK;
    if (!pick(0, 3)) {
        start += pick(0, BLOCK / 2 - 1);
        end -= pick(0, BLOCK / 2);
    }
    struct held *one = &held[held_count++];
    *one = (struct held){{arena + start, arena + start, end - start, &shared_memory, NULL, NULL},
                         &communicators[pick(1, COMMUNICATORS - 1)]};
    struct loop loop = one->communicator->loop;
    OK(buffer_register(&one->buffer, pick(0, 1) ? loop.sender : loop.receiver));
}

static void release_some(void)
{
    if (held_count)
        release(&held[releases_in_any_order ? pick(0, held_count - 1) : held_count - 1]);
}

static bool is_registered(size_t block)
{
    for (const struct held *one = held; one < held + held_count; one++)
        if (offset_of(&one->buffer) < (block + 1) * BLOCK &&
            offset_of(&one->buffer) + one->buffer.size > block * BLOCK)
            return true;
    return false;
}

static void replace(size_t first, size_t count, int protection, int sharing)
{
    uint8_t *at = arena + first * BLOCK;
    CHECK(mmap(at, count * BLOCK, protection, sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == at);
    memset(model + first * BLOCK, 0, count * BLOCK);
    memset(is_mapped + first, protection != PROT_NONE, count);
}

/* Only memory that no registration names may go. */
static void replace_some(void)
{
    size_t first = pick_block(), count = 0, most = pick(1, BLOCKS - first), way = pick(0, 7);
    while (count < most && !is_registered(first + count))
        count++;
    if (count)
        replace(first, count, way ? PROT_READ | PROT_WRITE : PROT_NONE,
                way > 1 ? MAP_SHARED : MAP_PRIVATE);
}

/* As NCCL does: it closes the connections, and may leave user buffers registered. */
static void rebuild_some(void)
{
    struct communicator *communicator = &communicators[pick(1, COMMUNICATORS - 1)];
    if (!abandons)
        return;
    for (unsigned i = held_count; i--;)
        if (held[i].communicator == communicator)
            held[i] = held[--held_count];
    loop_close(communicator->loop);
    /* Before version 11 there is no finalize. */
    job = communicator->plugin;
    if (pick(0, 3)) {
        OK(plugin_finalize(&job));
        OK(job_init());
    }
    begin_communicator(communicator);
}

static void carry_some(void)
{
    if (!held_count)
        return;
    const struct held *one = &held[pick(0, held_count - 1)];
    size_t size = pick(1, one->buffer.size);
    struct buffer inside = buffer_part(&one->buffer, pick(0, one->buffer.size - size), size);
    struct buffer other = buffer_part(&outside, 0, size);
    const struct buffer *from = pick(0, 1) ? &inside : &other;
    const struct buffer *to = from == &inside ? &other : &inside;
    buffer_fill(from, pattern_seed(seed, step));
    memcpy(model + offset_of(&inside), from->bytes, size);
    void *receive = job_receive(one->communicator->loop.receiver, to, 0);
    job_wait(job_send(one->communicator->loop.sender, from, 0));
    assert_int_equal(job_wait(receive), size);
    require_bytes(other.bytes, model + offset_of(&inside), size);
    for (size_t block = 0; block < BLOCKS; block++)
        if (is_mapped[block])
            require_bytes(arena + block * BLOCK, model + block * BLOCK, BLOCK);
}

static void run_seed(void)
{
    static void (*const moves[])(void) = {
        register_some, register_some, register_some, register_some, release_some,
        release_some,  release_some,  replace_some,  replace_some,  replace_some,
        carry_some,    carry_some,    carry_some,    carry_some,    rebuild_some};
    srandom(seed);
    arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(arena != MAP_FAILED);
    replace(0, BLOCKS, PROT_READ | PROT_WRITE, MAP_SHARED);
    job_load(0);
    for (unsigned i = 0; i < COMMUNICATORS; i++) {
        OK(job_init());
        begin_communicator(&communicators[i]);
    }
    outside = buffer_new(communicators[0].loop.sender, &shared_memory, ARENA);
    for (step = 0; step < STEPS; step++)
        moves[pick(0, COUNT(moves) - 1)]();
}

static void run_seeds(bool with_abandoning, bool in_any_order)
{
    const char *wanted = getenv("FERRY_TEST_SEEDS");
    unsigned long seeds = wanted ? strtoul(wanted, NULL, 10) : 20;
    uint64_t hits = ferryd_stats(near)->cache_hits;
    abandons = with_abandoning;
    releases_in_any_order = in_any_order;
    for (seed = 1; seed <= seeds; seed++)
        rank_run(near, run_seed);
    ferryd_await_idle(near);
    /* A cache that never hits would pass the rest. */
    CHECK(ferryd_stats(near)->cache_hits > hits + seeds);
}

static void partial_releases(void)
{
    run_seeds(false, true);
}

static void abandoned_registrations(void)
{
    run_seeds(true, false);
}

static void both_at_once(void)
{
    run_seeds(true, true);
}

static void prepare(void)
{
    near = FERRYD_RUN(NEAR);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(partial_releases),
        CASE(abandoned_registrations),
        CASE(both_at_once),
    };
    (void)argc;
    return HARNESS_RUN(argv, prepare, cases);
}
