#include "client/bench/puts.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "client/bench/channel.h"
#include "client/bench/histogram.h"
#include "client/bench/pattern.h"
#include "client/bench/watchdog.h"
#include "client/nccl/gin_abi.h"

enum {
    /* A window has two signal words, and then slots to put from and as many to put to. */
    ARRIVED = 0,
    ENDED = 1,
    SLOT_ALIGNMENT = 128,
    /* As NCCL has to one peer. */
    IN_FLIGHT_MAX = 8 * NET_REQUESTS_MAX,
};

struct member {
    /* NULL if the other process has this rank. */
    void *group, *set, *window;
    char *bytes;
    uint64_t posted, completed, seen;
    bool has_ended;
    void *requests[IN_FLIGHT_MAX];
};

struct puts {
    struct session *session;
    const struct gin_table_v13 *gin;
    void *context;
    struct member members[2];
    /* Of the present run. */
    size_t size, stride;
    unsigned slots;
    uint64_t stream, deadline;
    enum checks checks;
    struct histogram half_trips;
};

/* Sets `rank` to each that this process plays. */
#define EACH_OWN_RANK(puts)                   \
    for (unsigned rank = 0; rank < 2; rank++) \
        if ((puts)->session->sides >> rank & 1)

struct puts *puts_open(struct session *session)
{
    struct puts *puts = allocate_or_fail(1, sizeof *puts);
    const struct gin_table_v13 *gin = dlsym(session->plugin.library, "ncclGinPlugin_v13");
    char handles[2][NET_HANDLE_SIZE] = {{0}};
    void *listeners[2] = {0};
    watchdog_set_activity("making a group");
    if (!gin)
        fail("the plugin has no table of version 13 for one-sided traffic");
    puts->session = session;
    puts->gin = gin;
    require(gin->init(&puts->context, 1, plugin_log_to_stderr), "init");
    EACH_OWN_RANK (puts)
        require(
            gin->listen(puts->context, session->options->device, handles[rank], &listeners[rank]),
            "listen");
    if (session->sides != SIDE_BOTH) {
        channel_send(session->channel, handles[session->sides == SIDE_SECOND], NET_HANDLE_SIZE);
        channel_receive(session->channel, handles[session->sides == SIDE_FIRST], NET_HANDLE_SIZE);
    }
    EACH_OWN_RANK (puts) {
        struct member *member = &puts->members[rank];
        struct gin_config config = {.contexts = 1, .traffic_class = NET_UNSET};
        struct net_device_handle *unused;
        require(gin->connect(puts->context, (void *[]){handles[0], handles[1]}, 2, (int)rank,
                             listeners[rank], &member->group),
                "connect");
        require(gin->close_listen(listeners[rank]), "closeListen");
        require(gin->create_context(member->group, &config, &member->set, &unused),
                "createContext");
    }
    return puts;
}

void puts_close(struct puts *puts)
{
    EACH_OWN_RANK (puts) {
        require(puts->gin->destroy_context(puts->members[rank].set), "destroyContext");
        require(puts->gin->close_group(puts->members[rank].group), "closeColl");
    }
    require(puts->gin->finalize(puts->context), "finalize");
    free(puts);
}

static size_t slot_offset(const struct puts *puts, bool is_target, uint64_t put)
{
    return SLOT_ALIGNMENT + (put % puts->slots + (is_target ? puts->slots : 0)) * puts->stride;
}

static size_t window_size(const struct puts *puts)
{
    return SLOT_ALIGNMENT + 2 * (size_t)puts->slots * puts->stride;
}

static void open_window(const struct puts *puts, struct member *member)
{
    int kind = puts->session->plan.private_memory ? MAP_PRIVATE : MAP_SHARED;
    void *unused;
    *member = (struct member){member->group, member->set,
                              .bytes = mmap(NULL, window_size(puts), PROT_READ | PROT_WRITE,
                                            kind | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)};
    if (member->bytes == MAP_FAILED)
        fail("cannot map %zu bytes: %s", window_size(puts), strerror(errno));
    require(puts->gin->reg_mr(member->group, member->bytes, window_size(puts), NET_POINTER_HOST, 0,
                              &member->window, &unused),
            "regMrSym");
}

static uint64_t word(const struct member *member, unsigned index)
{
    return __atomic_load_n((uint64_t *)(void *)member->bytes + index, __ATOMIC_ACQUIRE);
}

/* With ENDED it is a bare signal. */
static void put(struct puts *puts, unsigned rank, unsigned signal)
{
    struct member *member = &puts->members[rank];
    size_t from = slot_offset(puts, false, member->posted), size = signal == ENDED ? 0 : puts->size;
    if (size && puts->checks != CHECK_ONLY_LENGTHS)
        (puts->checks == CHECK_ALL ? pattern_fill : pattern_stamp)(
            member->bytes + from, size, pattern_seed(puts->stream, member->posted));
    require(puts->gin->iput_signal(member->set, 0, from, member->window, size,
                                   slot_offset(puts, true, member->posted), member->window, !rank,
                                   8 * (uint64_t)signal, member->window, 1, GIN_INCREMENT,
                                   &member->requests[member->posted % puts->slots]),
            "iputSignal");
    member->posted++;
    member->has_ended = signal == ENDED;
}

static bool poll_puts(const struct puts *puts, struct member *member)
{
    uint64_t before = member->completed;
    for (int done = 1; done && member->completed < member->posted; member->completed += done)
        require(puts->gin->test(member->group, member->requests[member->completed % puts->slots],
                                &done),
                "test");
    return member->completed != before;
}

static void check(const struct puts *puts, const struct member *member, uint64_t number)
{
    if (puts->checks == CHECK_ONLY_LENGTHS)
        return;
    size_t wrong_at = (puts->checks == CHECK_ALL ? pattern_check : pattern_check_stamps)(
        member->bytes + slot_offset(puts, true, number), puts->size,
        pattern_seed(puts->stream, number));
    if (wrong_at != PATTERN_INTACT)
        fail("put %" PRIu64 " has wrong data near byte %zu, although its signal has come", number,
             wrong_at);
}

static bool has_room(const struct puts *puts, const struct member *member)
{
    return !member->has_ended && member->posted - member->completed < puts->slots;
}

static unsigned next_signal(const struct puts *puts, uint64_t now)
{
    return now >= puts->deadline && puts->members[0].posted >= 2 * (uint64_t)puts->slots ? ENDED
                                                                                         : ARRIVED;
}

/* Each returns whether the rank got on. */
typedef bool stepper(struct puts *puts, unsigned rank, uint64_t *last_at);

static bool step_ping_pong(struct puts *puts, unsigned rank, uint64_t *last_at)
{
    struct member *member = &puts->members[rank];
    if (member->seen < word(member, ARRIVED))
        check(puts, member, member->seen++);
    if (!has_room(puts, member) || member->seen < member->posted + rank)
        return false;
    uint64_t now = rank ? 0 : clock_now();
    if (!rank && member->posted)
        histogram_add(&puts->half_trips, (now - *last_at) / 2);
    *last_at = rank ? *last_at : now;
    put(puts, rank, rank ? ARRIVED : next_signal(puts, now));
    return true;
}

/* Nothing holds the sender back, so a slot can be checked only at the end. */
static bool step_stream(struct puts *puts, unsigned rank, uint64_t *last_at)
{
    struct member *member = &puts->members[rank];
    uint64_t before = member->posted + member->seen;
    member->seen = word(member, ARRIVED);
    if (!rank && has_room(puts, member))
        *last_at = clock_now();
    while (!rank && has_room(puts, member))
        put(puts, rank, next_signal(puts, *last_at));
    return member->posted + member->seen != before;
}

static bool is_over(const struct member *member, unsigned rank)
{
    return member->completed == member->posted && (rank ? word(member, ENDED) : member->has_ended);
}

static struct measurement run(struct puts *puts, stepper *step, uint64_t duration,
                              enum checks checks)
{
    struct session *session = puts->session;
    puts->stream = session->streams++;
    puts->checks = checks;
    puts->half_trips = (struct histogram){0};
    EACH_OWN_RANK (puts)
        open_window(puts, &puts->members[rank]);
    session_meet(session);

    struct cpu_time cpu = cpu_now(&session->options->watch);
    uint64_t start = clock_now(), last_at = start;
    puts->deadline = start + duration;
    for (bool is_done = false; !is_done;) {
        bool progressed = false;
        is_done = true;
        EACH_OWN_RANK (puts) {
            require(puts->gin->progress(puts->members[rank].set), "ginProgress");
            progressed |= step(puts, rank, &last_at);
            progressed |= poll_puts(puts, &puts->members[rank]);
            is_done &= is_over(&puts->members[rank], rank);
        }
        yield_unless(progressed);
    }
    struct tally tally = {.elapsed_ns = clock_now() - start,
                          .cpu = cpu_since(&session->options->watch, cpu)};

    session_meet(session);
    EACH_OWN_RANK (puts) {
        struct member *member = &puts->members[rank];
        uint64_t arrived = word(member, ARRIVED);
        for (uint64_t number = arrived - MIN(arrived, puts->slots); number < arrived; number++)
            check(puts, member, number);
        tally.sent += member->posted - member->has_ended;
        tally.received += arrived;
        require(puts->gin->dereg_mr(member->group, member->window), "deregMrSym");
        munmap(member->bytes, window_size(puts));
    }
    return tallies_combine(session, tally);
}

static struct measurement warm_up_and_run(struct puts *puts, stepper *step, size_t size,
                                          unsigned slots)
{
    const struct plan *plan = &puts->session->plan;
    puts->size = size;
    puts->stride = roundup(size, SLOT_ALIGNMENT);
    puts->slots = slots;
    run(puts, step, MIN(plan->duration_ns / 2, WARM_UP_MAX), plan->checks ?: CHECK_ALL);
    return run(puts, step, plan->duration_ns, plan->checks);
}

struct measurement puts_measure_latency(struct puts *puts, size_t size)
{
    watchdog_set_activity("the latency of puts of %zu bytes", size);
    struct measurement result = warm_up_and_run(puts, step_ping_pong, size, 1);
    result.median_ns = histogram_percentile(&puts->half_trips, 50);
    result.p99_ns = histogram_percentile(&puts->half_trips, 99);
    return result;
}

struct measurement puts_measure_bandwidth(struct puts *puts, size_t size)
{
    watchdog_set_activity("the bandwidth of puts of %zu bytes", size);
    const struct plan *plan = &puts->session->plan;
    return warm_up_and_run(puts, step_stream, size,
                           MIN(plan->window * plan->connections, IN_FLIGHT_MAX));
}
