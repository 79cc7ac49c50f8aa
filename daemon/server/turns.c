#include "daemon/server/turns.h"

#include <stdlib.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

#define SLICE (250 * MICROSECOND)
#define PEERS_SLICE (2 * MILLISECOND)
/* A party that took this much in one slice then rests for twice what it took. */
#define OVERRUN MILLISECOND

/* It exists while it has turns, or rests. */
struct queue {
    struct list in_rotation, turns;
    uint64_t party, rests_until;
};

void turns_queue(struct turns *turns, uint64_t party, struct turn *turn)
{
    if (list_is_linked(&turn->in_party))
        return;
    struct queue *queue = map_get(&turns->parties, party);
    if (!queue) {
        queue = NEW(struct queue);
        queue->party = party;
        map_put(&turns->parties, party, queue);
        list_append(&turns->rotation, &queue->in_rotation);
    }
    list_append(&queue->turns, &turn->in_party);
}

static void run_slice(struct queue *queue)
{
    bool is_peers = queue->party == PARTY_PEERS;
    /* Time for which the thread was not running is no party's fault. */
    uint64_t used_before = clock_read(CLOCK_THREAD_CPUTIME_ID), began = clock_now(), now = began;
    while (!list_is_empty(&queue->turns) && now - began < (is_peers ? PEERS_SLICE : SLICE)) {
        struct turn *turn = LIST_POP(&queue->turns, struct turn, in_party);
        turn->take(turn);
        now = clock_now();
    }
    uint64_t used = now - began > OVERRUN ? clock_read(CLOCK_THREAD_CPUTIME_ID) - used_before : 0;
    if (used > OVERRUN && !is_peers)
        queue->rests_until = now + 2 * used;
}

static void forget(struct turns *turns, struct queue *queue)
{
    map_remove(&turns->parties, queue->party);
    list_remove(&queue->in_rotation);
    free(queue);
}

void turns_run(struct turns *turns)
{
    uint64_t now = clock_now();
    LIST_EACH (struct queue, queue, &turns->rotation, in_rotation) {
        if (queue->rests_until <= now && !list_is_empty(&queue->turns))
            run_slice(queue);
        if (queue->rests_until <= now && list_is_empty(&queue->turns))
            forget(turns, queue);
    }
}

uint64_t turns_due(const struct turns *turns)
{
    uint64_t due = NEVER;
    LIST_EACH (struct queue, queue, &turns->rotation, in_rotation)
        if (!list_is_empty(&queue->turns) && queue->rests_until < due)
            due = queue->rests_until;
    return due;
}

void turns_free(struct turns *turns)
{
    LIST_EACH (struct queue, queue, &turns->rotation, in_rotation)
        forget(turns, queue);
}
