#include "tests/integration/exchange.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    ROUNDS_IN_A_LAP = 4,
    PUTS = 3,
    /* A context's slots: the puts' sources, their two sets of targets, and a get's two ends. */
    SOURCE = 0,
    TARGET = SOURCE + PUTS,
    TO_GET = TARGET + 2 * PUTS,
    GOT,
    SLOTS,
    /* Each context has the first two words, and all add to the last. */
    ARRIVED = 0,
    CHECKED = ARRIVED + CONTEXTS,
    TOTAL = CHECKED + CONTEXTS,
    POISON = 0xdd,
};

/* It changes both halves of a word. */
#define STEP UINT64_C(0x180000001)

static struct exchange plan;
static struct pair pair;
static struct {
    atomic_uint laps;
    atomic_bool is_over;
} * shared;

static struct member self;
static struct buffer data, words;
static struct context {
    uint64_t sent, received;
    void *requests[PUTS + 3], *credit;
} contexts[CONTEXTS];

static size_t offset_of(int context, unsigned slot)
{
    return ((size_t)context * SLOTS + slot) * plan.largest_put;
}

static struct buffer slot_at(int context, unsigned slot, size_t size)
{
    return buffer_part(&data, offset_of(context, slot), size);
}

static uint64_t seed_of(unsigned rank, int context, uint64_t round, unsigned put)
{
    return pattern_seed(rank * CONTEXTS + (unsigned)context, round * PUTS + put);
}

static size_t size_of(int context, uint64_t round, unsigned put)
{
    static const size_t sizes[] = {1, 8, 255, 256, 257, 4 * KIB + 1, 70 * KIB, SIZE_MAX};
    return MIN(sizes[(round * 3 + 5 * (uint64_t)put + (unsigned)context) % COUNT(sizes)],
               plan.largest_put);
}

static void send_round(int number, struct context *context)
{
    uint64_t round = context->sent++, word = 8 * (uint64_t)(ARRIVED + number);
    void **request = context->requests;
    bool is_bare = round % 3 == 2;
    for (unsigned put = 0; put < PUTS; put++) {
        struct buffer source = slot_at(number, SOURCE + put, size_of(number, round, put));
        size_t from = offset_of(number, SOURCE + put);
        size_t to = offset_of(number, TARGET + round % 2 * PUTS + put);
        buffer_fill(&source, seed_of(self.rank, number, round, put));
        if (put < PUTS - 1 || is_bare)
            OK(gin->iput(self.set, number, from, data.region, source.size, to, data.region,
                         !self.rank, request++));
        else
            OK(gin->iput_signal(self.set, number, from, data.region, source.size, to, data.region,
                                !self.rank, word, words.region, STEP, GIN_ADD, request++));
    }
    if (is_bare)
        *request++ = member_signal(&self, number, !self.rank, &words, ARRIVED + number, STEP);
    OK(gin->iput_signal(self.set, number, 0, NULL, 0, 0, NULL, round % 2, 8 * (uint64_t)TOTAL,
                        words.region, 77, GIN_INCREMENT, request++));
    OK(gin->iget(self.set, number, offset_of(number, TO_GET), data.region,
                 size_of(number, round, 1), offset_of(number, GOT), data.region, !self.rank,
                 &context->requests[PUTS + 2]));
}

static bool is_over(void **request)
{
    int done = 1;
    if (*request)
        OK(gin->test(self.group, *request, &done));
    *request = done ? NULL : *request;
    return done;
}

static void check_get(int number, uint64_t round)
{
    struct buffer got = slot_at(number, GOT, size_of(number, round, 1));
    struct buffer expected = slot_at(number, TO_GET, got.size);
    void *flush;
    OK(gin->iflush(self.set, number, data.region, self.rank, &flush));
    if (flush)
        member_wait(&self, flush);
    /* Both ranks have the same there. */
    CHECK(memcmp(got.bytes, expected.bytes, got.size) == 0);
    memset(got.bytes, POISON, got.size);
}

/* True once the peer has checked all rounds so far. */
static bool finish_round(int number, struct context *context)
{
    bool had_get = context->requests[PUTS + 2], is_free = true;
    for (size_t i = 0; i < COUNT(context->requests); i++)
        is_free &= is_over(&context->requests[i]);
    if (had_get && !context->requests[PUTS + 2])
        check_get(number, context->sent - 1);
    uint64_t checked = window_word(&words, CHECKED + number);
    CHECK(checked == context->sent || checked + 1 == context->sent);
    return is_free && checked == context->sent;
}

static void receive_round(int number, struct context *context)
{
    uint64_t round = context->received, word = window_word(&words, ARRIVED + number);
    if (!is_over(&context->credit) || word == round * STEP)
        return;
    assert_int_equal(word, (round + 1) * STEP);
    for (unsigned put = 0; put < PUTS; put++) {
        struct buffer target =
            slot_at(number, TARGET + round % 2 * PUTS + put, size_of(number, round, put));
        buffer_check(&target, seed_of(!self.rank, number, round, put));
        memset(target.bytes, POISON, target.size);
        target =
            slot_at(number, TARGET + !(round % 2) * PUTS + put, size_of(number, round - 1, put));
        CHECK(!round || buffer_is_all(&target, POISON));
    }
    context->received++;
    context->credit = member_signal(&self, number, !self.rank, &words, CHECKED + number, 1);
}

static bool advance_to(uint64_t rounds)
{
    bool is_there = true;
    OK(gin->progress(self.set));
    CHECK(!member_has_error(&self));
    for (int number = 0; number < CONTEXTS; number++) {
        struct context *context = &contexts[number];
        bool is_idle = finish_round(number, context);
        is_there &= is_idle && context->sent == rounds && context->received >= rounds;
        if (is_idle && context->sent < rounds)
            send_round(number, context);
        receive_round(number, context);
    }
    return is_there;
}

static void play(unsigned rank)
{
    uint64_t rounds = 0;
    self = member_of_pair(rank);
    data = window_new(&self, plan.data, offset_of(CONTEXTS, 0), 0);
    words = window_new(&self, plan.words, 8 * (size_t)(TOTAL + 1), plan.word_flags);
    for (int number = 0; number < CONTEXTS; number++) {
        struct buffer source = slot_at(number, TO_GET, plan.largest_put);
        buffer_fill(&source, seed_of(2, number, 0, 0));
    }
    partner_meet();
    for (bool is_last = false; !is_last;) {
        rounds += ROUNDS_IN_A_LAP;
        AWAIT(advance_to(rounds));
        AWAIT(!gin->progress(self.set) && window_word(&words, TOTAL) >= rounds * CONTEXTS);
        assert_int_equal(window_word(&words, TOTAL), rounds * CONTEXTS);
        bool own = shared->is_over;
        partner_tell(&own, sizeof own);
        partner_hear(&is_last, sizeof is_last);
        is_last |= own;
        shared->laps += !rank;
    }
    window_free(&self, &data);
    window_free(&self, &words);
    CHECK(!member_has_error(&self));
    member_close(&self);
    assert_string_equal(job_warning(), "");
}

static void play_first(void)
{
    play(0);
}

static void play_second(void)
{
    play(1);
}

void exchange_start(struct exchange given)
{
    plan = given;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    pair = pair_start(near, play_first, far, play_second);
}

void exchange_await_lap(void)
{
    unsigned laps = shared->laps;
    AWAIT(shared->laps > laps + 1);
}

void exchange_finish(void)
{
    shared->is_over = true;
    pair_finish(pair);
    munmap(shared, sizeof *shared);
}

void exchange_through_kills(struct exchange given, unsigned kills)
{
    exchange_start(given);
    exchange_await_lap();
    for (unsigned kill = 0; kill < kills; kill++) {
        struct ferryd *victim = kill % 2 ? far : near;
        usleep((unsigned)random() % 3000);
        ferryd_kill(victim);
        ferryd_start(victim);
        /* The others come while connections are still resuming. */
        if (kill % 4 != 2)
            exchange_await_lap();
    }
    exchange_finish();
    scene_settle();
}
