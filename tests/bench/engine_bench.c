/* The engine's own costs: the real rings and the real worker, on a fabric that costs nothing. The
 * caller's thread takes the first core that it may use, and the worker the second.
 *
 * engine-bench round-trip   a send, to the worker and back, beside a bare cache line's round trip
 * engine-bench send         64 KiB messages a second through one worker, which sends them
 * engine-bench receive      or receives them
 * engine-bench both         or does both to each */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "client/lib/queue.h"
#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "daemon/engine/conn_epoch.h"
#include "daemon/engine/threads.h"
#include "tests/bench/free_fabric.h"

enum {
    ROUNDS = 9,
    TRIPS = 100000,
    MESSAGES = 1000000,
    REGION_ID = 1,
};

static struct mailbox control;
static struct engine *engine;
static struct job_ctx *job_ctx;
static struct doorbell_watch doorbell;
static struct completion completion;
static int cores[2];
static struct error why;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "engine-bench: %s\n", what);
    exit(1);
}

static void move_to(int core)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    sched_setaffinity(0, sizeof only, &only);
}

static void find_cores(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    require(CPU_COUNT(&allowed) >= 2, "it takes two cores");
    for (int core = 0, found = 0; found < 2; core++)
        if (CPU_ISSET(core, &allowed))
            cores[found++] = core;
}

static void check_completion(struct completion *done)
{
    require(!done->failed, done->why.text);
}

static void finish_commands(void)
{
    while (completion.pending)
        mailbox_run(&control);
}

static void ignore_proof(struct conn_epoch *epoch, uint64_t round_trip)
{
    (void)epoch, (void)round_trip;
}

static void on_fault(struct conn_epoch *epoch, const struct fault *fault)
{
    (void)epoch;
    require(false, fault->why.text);
}

static void start_engine(struct fabric *fabric)
{
    completion.done = check_completion;
    engine = engine_new(&(struct engine_options){.worker_count = 1,
                                                 .fabrics = {fabric},
                                                 .spin = MILLISECOND,
                                                 .stall = 3600 * SECOND,
                                                 .chunk = 512 << 10,
                                                 .control = &control},
                        &why);
    move_to(cores[1]);
    require(engine && threads_start(engine, &(cpu_set_t){0}, &why), why.text);
    move_to(cores[0]);

    job_ctx = job_ctx_new(engine);
    job_ctx->domains[0] = fabric->ops->domain_open(fabric, "", &why);
    struct region *region = region_new(REGION_ID, FREE_MESSAGE_SIZE, 1);
    region->host = alloc_zeroed(1, FREE_MESSAGE_SIZE);
    region_register(region, 0, job_ctx->domains[0], &why);
    doorbell.arena =
        mmap(NULL, sizeof(struct arena), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    doorbell.doorbell_fd = eventfd(0, EFD_NONBLOCK);
    require(doorbell.arena != MAP_FAILED, "cannot map the rings");
    engine_share_region(engine, job_ctx, region, 1, &completion);
    engine_watch_doorbell(engine, &doorbell, &completion);
    finish_commands();
}

static struct conn_epoch *open_end(struct queue *queue, bool sends)
{
    struct conn_epoch *epoch = conn_epoch_new(1);
    queue_init(queue, doorbell.arena, sends, doorbell.doorbell_fd);
    epoch->job_ctx = job_ctx;
    epoch->sends = sends;
    epoch->rail_count = 1;
    epoch->rails[0].speed_mbps = 400000;
    epoch->first_write_timeout = epoch->timeout = engine->options.stall;
    epoch->ring = queue->ring;
    epoch->doorbell = &doorbell;
    epoch->counters = NEW(struct flow_counters);
    epoch->proven = ignore_proof;
    epoch->faulted = on_fault;
    conn_epoch_open(engine, epoch, &completion);
    finish_commands();
    return epoch;
}

static void start_end(struct conn_epoch *epoch, const struct conn_epoch *peer)
{
    epoch->lanes[0].remote_id = peer->lanes[0].id;
    epoch->lanes[0].remote_address = &peer->lanes[0].address;
    conn_epoch_connect(engine, epoch, &completion);
    conn_epoch_start(engine, epoch, &completion);
    finish_commands();
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double samples[ROUNDS])
{
    qsort(samples, ROUNDS, sizeof *samples, by_value);
    return samples[ROUNDS / 2];
}

/* One line each way, as between any producer and consumer. */
static struct {
    alignas(2 * CACHE_LINE) uint64_t out;
    alignas(2 * CACHE_LINE) uint64_t back;
} bare;

static void *echo(void *unused)
{
    move_to(cores[1]);
    for (uint64_t trip = 1; trip <= TRIPS + 1; trip++) {
        while (SHARED_ACQUIRE(bare.out) != trip) {
        }
        SHARED_PUBLISH(bare.back, trip);
    }
    return unused;
}

static double time_bare_trips(void)
{
    pthread_t thread;
    uint64_t start = 0;
    bare.out = bare.back = 0;
    pthread_create(&thread, NULL, echo, NULL);
    for (uint64_t trip = 1; trip <= TRIPS + 1; trip++) {
        SHARED_PUBLISH(bare.out, trip);
        while (SHARED_ACQUIRE(bare.back) != trip) {
        }
        start = start ? start : clock_now();
    }
    double each = (double)(clock_now() - start) / TRIPS;
    pthread_join(thread, NULL);
    return each;
}

static double time_ring_trips(struct queue *queue)
{
    uint64_t start = 0;
    for (unsigned trip = 0; trip <= TRIPS; trip++) {
        unsigned slot = queue_next_send_slot(queue);
        uint64_t sequence = queue_send(queue, &(struct extent){.region = REGION_ID, .size = 8});
        while (!queue_is_sent(queue, slot, sequence)) {
        }
        queue_free_send_slot(queue, slot);
        start = start ? start : clock_now();
    }
    return (double)(clock_now() - start) / TRIPS;
}

static void round_trip(void)
{
    struct queue queue = {0};
    double ring[ROUNDS], line[ROUNDS], ratio[ROUNDS];
    start_engine(free_fabric(PLAYS_RECEIVER));
    struct conn_epoch *sender = open_end(&queue, true);
    start_end(sender, sender);
    free_fabric_announce(sender->lanes[0].id);
    for (int round = 0; round < ROUNDS; round++) {
        ring[round] = time_ring_trips(&queue);
        /* Until the worker has gone to sleep and left its core. */
        nanosleep(&(struct timespec){.tv_nsec = 20 * MILLISECOND}, NULL);
        line[round] = time_bare_trips();
        ratio[round] = ring[round] / line[round];
    }
    printf("plugin to worker and back %.0f ns, bare cache line %.0f ns: %.2fx (medians of %d)\n",
           median(ring), median(line), median(ratio), ROUNDS);
}

/* A queue that has no ring is left out. */
static double time_messages(struct queue *sends, struct queue *receives)
{
    const struct extent message = {.region = REGION_ID, .size = FREE_MESSAGE_SIZE};
    uint64_t sent = sends->posted, received = receives->posted;
    uint64_t sends_end = sends->ring ? sent + MESSAGES : 0;
    uint64_t receives_end = receives->ring ? received + MESSAGES : 0;
    uint64_t start = clock_now();
    while (sent < sends_end || received < receives_end) {
        while (receives->posted < receives_end && receives->posted - received < RECEIVE_SLOTS)
            queue_receive(receives, &message, 1);
        while (sends->posted < sends_end && sends->posted - sent < RECEIVE_SLOTS)
            queue_send(sends, &message);
        while (received < receives->posted && queue_is_received(receives, received + 1))
            require(queue_receive_slot(receives, ++received)->buffers[0].received ==
                        FREE_MESSAGE_SIZE,
                    "a message has the wrong size");
        for (; sent < sends->posted && queue_is_sent(sends, sent % SEND_SLOTS, sent + 1); sent++)
            queue_free_send_slot(sends, sent % SEND_SLOTS);
    }
    return MESSAGES * 1e3 / (double)(clock_now() - start);
}

static void rate(enum free_role role)
{
    /* Not static: the linker could put them on a cache line with what the worker writes. */
    struct queue sends = {0}, receives = {0};
    const double line_rate = 400e3 / 8 / FREE_MESSAGE_SIZE;
    double rates[ROUNDS];
    start_engine(free_fabric(role));
    struct conn_epoch *sender = role == PLAYS_SENDER ? NULL : open_end(&sends, true);
    struct conn_epoch *receiver = role == PLAYS_RECEIVER ? NULL : open_end(&receives, false);
    if (sender)
        start_end(sender, receiver ? receiver : sender);
    if (receiver)
        start_end(receiver, sender ? sender : receiver);
    else
        free_fabric_announce(sender->lanes[0].id);
    for (int round = 0; round < ROUNDS; round++)
        rates[round] = time_messages(&sends, &receives);
    printf("%.2f M messages/s: %.1fx 400 Gbit/s at 64 KiB (median of %d)\n", median(rates),
           median(rates) / line_rate, ROUNDS);
}

int main(int argc, char **argv)
{
    find_cores();
    if (argc == 2 && strcmp(argv[1], "round-trip") == 0)
        round_trip();
    else if (argc == 2 && strcmp(argv[1], "send") == 0)
        rate(PLAYS_RECEIVER);
    else if (argc == 2 && strcmp(argv[1], "receive") == 0)
        rate(PLAYS_SENDER);
    else if (argc == 2 && strcmp(argv[1], "both") == 0)
        rate(PLAYS_NEITHER);
    else
        require(false, "usage: engine-bench round-trip|send|receive|both");
    return 0;
}
