#include "daemon/engine/doorway.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/engine/flow.h"

static void watch(struct call *call)
{
    struct doorway *doorway = call->subject;
    /* Edge-triggered and never read, so that whatever the client does to it cannot block us. */
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(call->worker->bells_fd, EPOLL_CTL_ADD, doorway->bell_fd, &edge) == 0)
        list_append(&call->worker->doorways, &doorway->in_worker);
    else
        error_set(&call->why, ERROR_SYSTEM, "cannot watch the bell: %s", strerror(errno));
    call_finish(call);
}

static void forget(struct call *call)
{
    struct doorway *doorway = call->subject;
    epoll_ctl(call->worker->bells_fd, EPOLL_CTL_DEL, doorway->bell_fd, NULL);
    list_remove(&doorway->in_worker);
    call_finish(call);
}

void engine_watch_doorway(struct engine *engine, struct doorway *doorway, struct calls *calls)
{
    call_worker(engine, doorway->home, &(struct call){.handle = watch, .subject = doorway}, calls);
}

void engine_forget_doorway(struct engine *engine, struct doorway *doorway, struct calls *calls)
{
    call_worker(engine, doorway->home, &(struct call){.handle = forget, .subject = doorway}, calls);
}

static bool is_rung(const struct bell *bell)
{
    uint64_t any = 0;
    for (unsigned i = 0; i < COUNT_OF(bell->summary); i++)
        any |= SHARED_GET(bell->summary[i]);
    return any;
}

static uint64_t take_bits(uint64_t *word)
{
    return SHARED_GET(*word) ? __atomic_exchange_n(word, 0, __ATOMIC_ACQUIRE) : 0;
}

static void answer_word(struct doorway *doorway, unsigned word)
{
    for (uint64_t bits = take_bits(&doorway->arena->bell.rung[word]); bits; bits &= bits - 1) {
        struct ring *ring = &doorway->arena->rings[word * 64 + (unsigned)__builtin_ctzll(bits)];
        struct flow *flow = map_get(&doorway->flows, (uintptr_t)ring);
        if (flow)
            flow_heat(flow);
    }
}

void doorways_answer(struct worker *worker)
{
    LIST_EACH (struct doorway, doorway, &worker->doorways, in_worker) {
        struct bell *bell = &doorway->arena->bell;
        if (!is_rung(bell))
            continue;
        /* A few words a turn, so that a client that sets every bit slows no one much. */
        int budget = 8;
        for (unsigned i = 0; i < COUNT_OF(bell->summary) && budget > 0; i++) {
            unsigned at = (doorway->next_summary + i) % COUNT_OF(bell->summary);
            for (uint64_t bits = take_bits(&bell->summary[at]); bits; bits &= bits - 1, budget--)
                answer_word(doorway, at * 64 + (unsigned)__builtin_ctzll(bits));
        }
        doorway->next_summary++;
    }
}

bool doorways_may_sleep(struct worker *worker)
{
    LIST_EACH (struct doorway, doorway, &worker->doorways, in_worker)
        SHARED_SET(doorway->arena->bell.sleeping, 1);
    bell_barrier();
    LIST_EACH (struct doorway, doorway, &worker->doorways, in_worker)
        if (is_rung(&doorway->arena->bell))
            return false;
    return true;
}

void doorways_woke(struct worker *worker)
{
    LIST_EACH (struct doorway, doorway, &worker->doorways, in_worker)
        SHARED_SET(doorway->arena->bell.sleeping, 0);
}
