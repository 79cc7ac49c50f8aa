#include "tests/survival/load.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/survival/strand.h"
#include "tests/survival/tools.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is being declared. */
#define EACH_STRAND(each, load) \
    for (struct strand *each = (load)->strands; (each) < (load)->strands + (load)->count; (each)++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct load {
    struct load_plan plan;
    struct rank *ranks[2];
    unsigned count;
    struct strand strands[2 * STRAND_KINDS];
};

/* What a new rank is for. */
static struct load *own_load;
static enum side own_side;
static int own_device;

static void *run_strand(void *strand)
{
    strand_run(strand, own_side, own_device);
    return NULL;
}

static void run_rank(void)
{
    pthread_t threads[2 * STRAND_KINDS];
    unsigned count = own_load->count;
    job_start();
    if (own_load->plan.joined)
        OK(plugin_make_vdevice(&job, (struct net_members_v12){2, {0, 1}}, &own_device));
    /* This one outlives the other daemon, so the job's endpoint stays open and must be fenced. */
    if (own_load->plan.kinds == EVERY_STRAND)
        job_connect_to_self(&(void *){NULL}, &(void *){NULL});
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, run_strand, &own_load->strands[i]) == 0);
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    /* A rank that left would give its partner's ends another error than their own. */
    rank_pause();
}

static void check_ranks_live(struct load *load)
{
    int status;
    for (enum side side = NEAR; side <= FAR; side++)
        if (child_has_ended(&load->ranks[side]->pid, &status))
            FAIL("a rank ended with status %d", status);
}

static bool is_well(struct load *load)
{
    EACH_STRAND (strand, load)
        for (enum side side = NEAR; side <= FAR; side++)
            if (strand->failed[side])
                FAIL("strand kind %d failed: %s", strand->kind, strand->error[side]);
    check_ranks_live(load);
    return true;
}

static bool rest(const struct load *load)
{
    if (load->plan.rest_us)
        usleep(load->plan.rest_us);
    return true;
}

struct load *load_start(struct ferryd *near, struct ferryd *far, struct load_plan plan)
{
    struct load *load = own_load =
        mmap(NULL, sizeof *load, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(load != MAP_FAILED);
    load->plan = plan;
    for (unsigned i = 0; i < 2 * STRAND_KINDS; i++)
        if (plan.kinds & 1U << i / 2)
            load->strands[load->count++] = (struct strand){
                .kind = 1 << i / 2, .sending_side = i % 2 ? FAR : NEAR, .rest_us = plan.rest_us};
    for (own_side = NEAR; own_side <= FAR; own_side++)
        load->ranks[own_side] = rank_start(own_side == NEAR ? near : far, run_rank);
    EACH_STRAND (strand, load)
        AWAIT(rest(load) && is_well(load) && strand->connected[NEAR] && strand->connected[FAR]);
    load_check(load);
    return load;
}

void load_mark(struct load *load)
{
    EACH_STRAND (strand, load)
        strand->mark = strand->posted;
}

static bool has_recovered(struct load *load, struct recovery *recovery)
{
    bool all = true;
    recovery->last = clock_now();
    EACH_STRAND (strand, load) {
        if (strand->kind == STRAND_IDLE || strand->kind == STRAND_BRIEF)
            continue;
        if (strand->delivered <= strand->mark)
            all = false;
        else if (!recovery->first)
            recovery->first = recovery->last;
    }
    return all;
}

struct recovery load_await(struct load *load)
{
    struct recovery recovery = {0};
    AWAIT(rest(load) && is_well(load) && has_recovered(load, &recovery));
    return recovery;
}

void load_await_brief(struct load *load)
{
    EACH_STRAND (strand, load)
        if (strand->kind == STRAND_BRIEF)
            AWAIT(rest(load) && is_well(load) && strand->delivered > strand->mark);
}

bool load_is_stalled(struct load *load)
{
    struct recovery recovery = {0};
    return is_well(load) && !has_recovered(load, &recovery) && !recovery.first;
}

void load_check(struct load *load)
{
    load_mark(load);
    load_await(load);
}

uint64_t load_take_longest_pause(struct load *load)
{
    uint64_t longest = 0;
    EACH_STRAND (strand, load) {
        uint64_t pause = atomic_exchange(&strand->longest_pause, 0);
        longest = pause > longest ? pause : longest;
    }
    return longest;
}

void load_signal(struct load *load, int number)
{
    for (enum side side = NEAR; side <= FAR; side++)
        CHECK(kill(load->ranks[side]->pid, number) == 0);
}

static void dismiss(struct load *load)
{
    for (enum side side = NEAR; side <= FAR; side++)
        rank_resume(load->ranks[side]);
    pair_finish((struct pair){load->ranks[NEAR], load->ranks[FAR]});
    munmap(load, sizeof *load);
}

static void await_threads(struct load *load)
{
    for (enum side side = NEAR; side <= FAR; side++)
        rank_await(load->ranks[side]);
}

void load_finish(struct load *load)
{
    EACH_STRAND (strand, load)
        strand->stop = true;
    EACH_STRAND (strand, load)
        AWAIT(is_well(load) && strand->listens == UINT32_MAX);
    await_threads(load);
    is_well(load);
    dismiss(load);
}

void load_expect_errors(struct load *load, void (*check)(enum side side, const char *error))
{
    await_threads(load);
    EACH_STRAND (strand, load) {
        for (enum side side = NEAR; side <= FAR; side++) {
            CHECK(strand->failed[side]);
            check(side, strand->error[side]);
        }
    }
    dismiss(load);
}
