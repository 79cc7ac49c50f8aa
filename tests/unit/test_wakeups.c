/* The two ways to wake a real worker, which never spins here. A lost wake-up is a hang, and a
 * missing barrier is a finding of ThreadSanitizer's, since the payloads are plain memory. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/queue.h"
#include "daemon/engine/core/flow.h"
#include "daemon/engine/threads.h"
#include "tests/unit/unit.h"

enum {
    PRODUCERS = 3,
    ROUNDS = 1500,
    BURST_MAX = 5,
};

static struct mailbox control;
static struct engine *engine;
static struct threads *threads;

static void make_worker(void)
{
    struct error why;
    engine = engine_new(&(struct engine_options){.worker_count = 1, .control = &control}, &why);
    CHECK(engine);
}

static void run_producers(void *(*produce)(void *number))
{
    struct error why;
    pthread_t producers[PRODUCERS];
    threads = threads_start(engine, &(cpu_set_t){0}, &why);
    CHECK(threads);
    for (uintptr_t i = 0; i < PRODUCERS; i++)
        CHECK(pthread_create(&producers[i], NULL, produce, (void *)i) == 0);
    for (unsigned i = 0; i < PRODUCERS; i++)
        pthread_join(producers[i], NULL);
    threads_stop(threads);
    engine_free(engine);
}

static struct letter {
    struct message message;
    unsigned producer, number;
} letters[PRODUCERS][BURST_MAX];
static atomic_uint letters_read[PRODUCERS];

static void read_letter(struct message *message)
{
    const struct letter *letter = CONTAINER_OF(message, struct letter, message);
    CHECK(letter->number == letters_read[letter->producer]);
    letters_read[letter->producer]++;
}

static void *post_letters(void *argument)
{
    unsigned producer = (unsigned)(uintptr_t)argument, posted = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned i = 0; i <= round % BURST_MAX; i++) {
            letters[producer][i] = (struct letter){.producer = producer, .number = posted++};
            mailbox_post(&engine->workers[0]->mailbox, &letters[producer][i].message, read_letter);
        }
        AWAIT(letters_read[producer] == posted);
    }
    return NULL;
}

TEST(a_mailbox_wakes_its_owner_and_keeps_each_senders_order)
{
    make_worker();
    run_producers(post_letters);
}

/* In place of a sender, it adds one to each message. */
static struct echo {
    struct flow flow;
    uint64_t taken;
    unsigned next_slot;
    struct queue queue;
    uint64_t payloads[BURST_MAX];
} echoes[PRODUCERS];

static bool take_sends(struct flow *flow)
{
    struct echo *echo = CONTAINER_OF(flow, struct echo, flow);
    struct send_slot *slot = &flow->ring->sends[echo->next_slot];
    if (SHARED_ACQUIRE(slot->sequence) != echo->taken + 1)
        return false;
    echo->payloads[SHARED_GET(slot->offset)]++;
    echo->next_slot = SHARED_GET(slot->next_slot);
    SHARED_PUBLISH(slot->done, ++echo->taken);
    return true;
}

static void *post_sends(void *number)
{
    struct echo *echo = &echoes[(uintptr_t)number];
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned slots[BURST_MAX], burst = 1 + round % BURST_MAX;
        uint64_t first = echo->queue.posted + 1;
        for (unsigned i = 0; i < burst; i++) {
            echo->payloads[i] = first + i;
            slots[i] = queue_next_send_slot(&echo->queue);
            queue_send(&echo->queue, &(struct extent){.offset = i});
        }
        for (unsigned i = 0; i < burst; i++) {
            AWAIT(queue_is_sent(&echo->queue, slots[i], first + i));
            CHECK(echo->payloads[i] == first + i + 1);
            queue_free_send_slot(&echo->queue, slots[i]);
        }
    }
    return NULL;
}

static void do_nothing(struct completion *completion)
{
    (void)completion;
}

TEST(a_ring_wakes_its_worker)
{
    /* Two share a word of the doorbell, and one has the last. */
    static const unsigned rings[PRODUCERS] = {0, 1, ARENA_RINGS - 1};
    static const struct flow_ops ops = {.poll = take_sends};
    struct completion completion = {.done = do_nothing};
    struct doorbell_watch doorbell = {.arena =
                                          mmap(NULL, sizeof(struct arena), PROT_READ | PROT_WRITE,
                                               MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                                      .doorbell_fd = eventfd(0, EFD_NONBLOCK)};
    CHECK(doorbell.arena != MAP_FAILED);
    make_worker();
    engine_watch_doorbell(engine, &doorbell, &completion);
    for (unsigned i = 0; i < PRODUCERS; i++) {
        struct echo *echo = &echoes[i];
        queue_init(&echo->queue, doorbell.arena, rings[i], doorbell.doorbell_fd);
        echo->flow =
            (struct flow){.ops = &ops, .worker = engine->workers[0], .ring = echo->queue.ring};
        map_put(&doorbell.flows, (uintptr_t)echo->flow.ring, &echo->flow);
        flow_heat(&echo->flow);
    }
    run_producers(post_sends);

    eventfd_t bells;
    CHECK(mailbox_run(&control) && !completion.failed);
    CHECK(eventfd_read(doorbell.doorbell_fd, &bells) == 0);
    for (unsigned i = 0; i < PRODUCERS; i++)
        map_remove(&doorbell.flows, (uintptr_t)echoes[i].flow.ring);
    close(doorbell.doorbell_fd);
    munmap(doorbell.arena, sizeof(struct arena));
}

int main(void)
{
    /* cmocka cannot fail a case from another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mailbox_wakes_its_owner_and_keeps_each_senders_order),
        cmocka_unit_test(a_ring_wakes_its_worker),
    };
    return cmocka_run_group_tests_name("wakeups", tests, NULL, NULL);
}
