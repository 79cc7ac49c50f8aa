#include "daemon/engine/doorbell.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/engine/core/flow.h"
#include "daemon/engine/engine.h"

static void watch(struct worker_cmd *cmd)
{
    struct doorbell_watch *doorbell = cmd->subject;
    /* Edge-triggered and never read, so that whatever the client does to it cannot block us. */
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(cmd->worker->doorbells_fd, EPOLL_CTL_ADD, doorbell->doorbell_fd, &edge) == 0)
        list_append(&cmd->worker->doorbells, &doorbell->in_worker);
    else
        error_set(&cmd->why, ERROR_SYSTEM, "cannot watch the doorbell: %s", strerror(errno));
    cmd_finish(cmd);
}

static void forget(struct worker_cmd *cmd)
{
    struct doorbell_watch *doorbell = cmd->subject;
    epoll_ctl(cmd->worker->doorbells_fd, EPOLL_CTL_DEL, doorbell->doorbell_fd, NULL);
    list_remove(&doorbell->in_worker);
    cmd_finish(cmd);
}

void engine_watch_doorbell(struct engine *engine, struct doorbell_watch *doorbell,
                           struct completion *completion)
{
    cmd_submit(engine, doorbell->home, &(struct worker_cmd){.handle = watch, .subject = doorbell},
               completion);
}

void engine_forget_doorbell(struct engine *engine, struct doorbell_watch *doorbell,
                            struct completion *completion)
{
    cmd_submit(engine, doorbell->home, &(struct worker_cmd){.handle = forget, .subject = doorbell},
               completion);
}

static bool is_rung(const struct doorbell *doorbell)
{
    uint64_t any = 0;
    for (unsigned i = 0; i < COUNT_OF(doorbell->summary); i++)
        any |= SHARED_GET(doorbell->summary[i]);
    return any;
}

static uint64_t take_bits(uint64_t *word)
{
    return SHARED_GET(*word) ? __atomic_exchange_n(word, 0, __ATOMIC_ACQUIRE) : 0;
}

static void answer_word(struct doorbell_watch *doorbell, unsigned word)
{
    for (uint64_t bits = take_bits(&doorbell->arena->doorbell.rung[word]); bits; bits &= bits - 1) {
        struct ring *ring = &doorbell->arena->rings[word * 64 + (unsigned)__builtin_ctzll(bits)];
        struct flow *flow = map_get(&doorbell->flows, (uintptr_t)ring);
        if (flow)
            flow_heat(flow);
    }
}

void doorbells_poll(struct worker *worker)
{
    LIST_EACH (struct doorbell_watch, doorbell, &worker->doorbells, in_worker) {
        struct doorbell *shared = &doorbell->arena->doorbell;
        if (!is_rung(shared))
            continue;
        /* A few words a turn, so that a client that sets every bit slows no one much. */
        int budget = 8;
        for (unsigned i = 0; i < COUNT_OF(shared->summary) && budget > 0; i++) {
            unsigned at = (doorbell->next_summary + i) % COUNT_OF(shared->summary);
            for (uint64_t bits = take_bits(&shared->summary[at]); bits; bits &= bits - 1, budget--)
                answer_word(doorbell, at * 64 + (unsigned)__builtin_ctzll(bits));
        }
        doorbell->next_summary++;
    }
}

bool doorbells_may_sleep(struct worker *worker)
{
    LIST_EACH (struct doorbell_watch, doorbell, &worker->doorbells, in_worker)
        SHARED_SET(doorbell->arena->doorbell.sleeping, 1);
    doorbell_barrier();
    LIST_EACH (struct doorbell_watch, doorbell, &worker->doorbells, in_worker)
        if (is_rung(&doorbell->arena->doorbell))
            return false;
    return true;
}

void doorbells_woke(struct worker *worker)
{
    LIST_EACH (struct doorbell_watch, doorbell, &worker->doorbells, in_worker)
        SHARED_SET(doorbell->arena->doorbell.sleeping, 0);
}
