#include "tests/survival/bystander.h"

static struct load *load;

void bystander_prepare(void)
{
    far = FERRYD_NEW(FAR, "engine.spin=50us");
    ferryd_spawn(far);
    near = ferryd_start(near ? near : FERRYD_NEW(NEAR, "engine.spin=50us"));
    ferryd_start(far);
}

void bystander_arrive(void)
{
    load = load_start(near, far, (struct load_plan){STRAND_INLINE | STRAND_LL, .rest_us = 500});
}

void bystander_check(void)
{
    load_check(load);
}

void bystander_leave(void)
{
    load_check(load);
    load_finish(load);
    ferryd_await_idle(near);
    ferryd_await_idle(far);
}

void bystander_beside(void (*body)(void), unsigned pauses)
{
    bystander_arrive();
    struct rank *rank = rank_start(near, body);
    while (pauses--) {
        rank_await(rank);
        bystander_check();
        rank_resume(rank);
    }
    rank_finish(rank);
    bystander_leave();
}
