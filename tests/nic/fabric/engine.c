#include "tests/nic/fabric/engine.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/dma.h"
#include "tests/nic/fabric/requester.h"
#include "tests/nic/fabric/srd.h"
#include "tests/nic/fabric/stray.h"

/* Then it sleeps. A thread that only yielded would wait out a poller's time slice, where one that
 * is woken runs at once. */
#define SPIN (20 * MICROSECOND)

struct engine {
    struct nic *first, *end;
    bool restless;
    /* Held for each turn. */
    pthread_mutex_t lock;
    struct alarm *alarm;
    int alarm_fd;
    atomic_bool rescan;
    struct list busy;
    uint8_t *buffer;
};

static struct engine *engines;
static unsigned engine_count;
/* A mutex is not fair, so engines stand back from theirs while the command thread holds this. */
static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool pausing;

void engine_wake(struct engine *engine)
{
    alarm_ring(engine->alarm);
}

void engine_rescan(struct engine *engine)
{
    engine->rescan = true;
    engine_wake(engine);
}

void engine_attend(struct qp *qp)
{
    list_ensure(&nic_of(qp)->engine->busy, &qp->in_engine);
}

static void answer_doorbells(struct context *context)
{
    for (;; context->next_doorbell++) {
        atomic_uint *slot = &context->doorbells->slots[context->next_doorbell % DOORBELL_SLOTS];
        uint32_t number = *slot;
        if (!number)
            return;
        atomic_store_explicit(slot, 0, memory_order_relaxed);
        struct qp *qp = nic_find(context->nic, KIND_QP, number);
        if (qp) {
            qp->sends->rung = false;
            engine_attend(qp);
        }
    }
}

static void find_failures(struct context *context)
{
    LIST_EACH (struct qp, qp, &context->objects[KIND_QP], object.in_context)
        if (qp->sends->state == IBV_QPS_ERR && !qp->flushed)
            engine_attend(qp);
}

/* Returns when there is more to do. */
static uint64_t turn(struct engine *engine, uint64_t now)
{
    uint64_t next = NEVER;
    bool rescan = engine->rescan && atomic_exchange(&engine->rescan, false);
    for (struct nic *nic = engine->first; nic < engine->end; nic++) {
        LIST_EACH (struct context, context, &nic->contexts, in_nic) {
            answer_doorbells(context);
            if (rescan)
                find_failures(context);
        }
    }
    /* Those served go to the back, so that a turn cut short starves no one. */
    const struct list *last = engine->busy.previous;
    for (bool more = !list_is_empty(&engine->busy); more;) {
        if (pausing)
            return now;
        struct qp *qp = LIST_POP(&engine->busy, struct qp, in_engine);
        more = &qp->in_engine != last;
        uint64_t due = (qp->srd ? srd_turn : requester_turn)(qp, now, engine->buffer);
        if (due) {
            list_append(&engine->busy, &qp->in_engine);
            next = MIN(next, due);
        }
    }
    for (struct nic *nic = engine->first; nic < engine->end; nic++) {
        uint64_t arrival = strays_arrive(nic, now), landing = dma_land(nic, now);
        next = MIN(next, MIN(arrival, landing));
    }
    return next;
}

static void sleep_until(struct engine *engine, uint64_t when)
{
    struct timespec until = {(time_t)(when / SECOND), (long)(when % SECOND)};
    syscall(SYS_futex, &engine->alarm->asleep, FUTEX_WAIT_BITSET, 1, when == NEVER ? NULL : &until,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

static void *run(void *argument)
{
    struct engine *engine = argument;
    prctl(PR_SET_NAME, "nic-engine");
    prctl(PR_SET_TIMERSLACK, 1000);
    /* Hardware does not queue for a core. Only root may ask this. */
    if (!engine->restless)
        setpriority(PRIO_PROCESS, gettid(), -15);
    for (uint64_t last_work = 0;;) {
        if (pausing) {
            pthread_mutex_lock(&pause_lock);
            pthread_mutex_unlock(&pause_lock);
        }
        pthread_mutex_lock(&engine->lock);
        uint64_t now = clock_now();
        bool drowsy = !engine->restless && now - last_work > SPIN;
        if (drowsy)
            engine->alarm->asleep = 1;
        uint64_t next = turn(engine, now);
        pthread_mutex_unlock(&engine->lock);
        if (next <= now)
            last_work = clock_now();
        else if (drowsy)
            sleep_until(engine, next);
        if (drowsy)
            engine->alarm->asleep = 0;
    }
    return NULL;
}

void engines_start(bool restless)
{
    unsigned nic_count = nic_total();
    engine_count = restless ? nic_count : 1;
    engines = alloc_zeroed(engine_count, sizeof *engines);
    for (unsigned i = 0; i < engine_count; i++) {
        struct engine *engine = &engines[i];
        struct fds fds = {0};
        pthread_t thread;
        engine->first = fabric.nics + i;
        engine->end = engine->first + (restless ? 1 : nic_count);
        engine->restless = restless;
        engine->alarm = share_memory(sizeof *engine->alarm, &fds);
        engine->alarm_fd = fds.fds[0];
        engine->buffer = alloc_zeroed(1, STEP_BYTES);
        for (struct nic *nic = engine->first; nic < engine->end; nic++)
            nic->engine = engine;
        pthread_create(&thread, NULL, run, engine);
    }
}

void engines_pause(void)
{
    pthread_mutex_lock(&pause_lock);
    pausing = true;
    for (unsigned i = 0; i < engine_count; i++)
        pthread_mutex_lock(&engines[i].lock);
}

void engines_resume(void)
{
    fabric.generation++;
    pausing = false;
    for (struct engine *engine = engines; engine < engines + engine_count; engine++) {
        bool has_work = !list_is_empty(&engine->busy);
        pthread_mutex_unlock(&engine->lock);
        if (has_work)
            engine_wake(engine);
    }
    pthread_mutex_unlock(&pause_lock);
}

int engine_share_alarm(const struct engine *engine)
{
    return fcntl(engine->alarm_fd, F_DUPFD_CLOEXEC, 0);
}
