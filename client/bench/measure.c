#include "client/bench/measure.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/bench/channel.h"
#include "client/bench/cpu_time.h"
#include "client/bench/flow.h"
#include "client/bench/histogram.h"
#include "client/bench/watchdog.h"

#define IDLE_NAP (100 * MILLISECOND)

/* This process's ends of some links. */
struct traffic {
    struct session *session;
    unsigned link_count;
    /* Every link's sender, then every link's receiver; unopened where the other process has it. */
    struct flow *flows, *senders, *receivers;
    struct histogram *half_trips;
};

/* Drives a run to its end. The first side stops sending once `deadline` has passed. */
typedef void (*driver)(struct traffic *traffic, uint64_t deadline);

static bool is_open(const struct flow *flow)
{
    return flow->session;
}

/* Every slot is used twice, however short the run. */
static bool has_sent_enough(const struct flow *sender)
{
    return sender->end == FLOW_ENDLESS && sender->posted >= 2 * (uint64_t)sender->window;
}

static bool is_done(const struct traffic *traffic)
{
    for (unsigned i = 0; i < 2 * traffic->link_count; i++)
        if (is_open(&traffic->flows[i]) && !flow_is_done(&traffic->flows[i]))
            return false;
    return true;
}

static bool step_flow(struct flow *flow, uint64_t limit)
{
    bool posted = flow_post(flow, limit);
    return flow_poll(flow) || posted;
}

static void drive_stream(struct traffic *traffic, uint64_t deadline)
{
    while (!is_done(traffic)) {
        bool progressed = false, late = clock_now() >= deadline;
        for (unsigned i = 0; i < traffic->link_count; i++) {
            struct flow *sender = &traffic->senders[i], *receiver = &traffic->receivers[i];
            if (is_open(receiver))
                progressed |= step_flow(receiver, FLOW_ENDLESS);
            if (!is_open(sender))
                continue;
            if (late && has_sent_enough(sender))
                sender->end = sender->posted;
            progressed |= step_flow(sender, FLOW_ENDLESS);
        }
        yield_unless(progressed);
    }
}

enum {
    PING,
    PONG
};

struct rounds {
    uint64_t finished, started_at, deadline;
};

/* A round ends when both the ping's send and the pong's receive have completed. */
static bool step_pinger(struct traffic *traffic, struct rounds *rounds)
{
    struct flow *ping = &traffic->senders[PING], *pong = &traffic->receivers[PONG];
    bool progressed = flow_post(pong, rounds->finished + 1);
    progressed |= step_flow(ping, rounds->finished + 1);
    progressed |= flow_poll(pong);
    if (MIN(ping->completed, pong->completed) == rounds->finished)
        return progressed;

    uint64_t now = clock_now();
    if (rounds->finished++ < ping->end)
        histogram_add(traffic->half_trips, (now - rounds->started_at) / 2);
    rounds->started_at = now;
    if (now >= rounds->deadline && has_sent_enough(ping))
        ping->end = ping->posted;
    return true;
}

static bool step_ponger(struct traffic *traffic)
{
    struct flow *ping = &traffic->receivers[PING], *pong = &traffic->senders[PONG];
    bool progressed = flow_poll(ping);
    progressed |= flow_post(ping, FLOW_ENDLESS);
    pong->end = ping->end;
    return step_flow(pong, ping->completed) || progressed;
}

static void drive_ping_pong(struct traffic *traffic, uint64_t deadline)
{
    enum side sides = traffic->session->sides;
    struct rounds rounds = {.started_at = clock_now(), .deadline = deadline};
    *traffic->half_trips = (struct histogram){0};
    while (!is_done(traffic)) {
        bool progressed = false;
        if (sides & SIDE_SECOND)
            progressed |= step_ponger(traffic);
        if (sides & SIDE_FIRST)
            progressed |= step_pinger(traffic, &rounds);
        yield_unless(progressed);
    }
}

static struct traffic traffic_open(struct session *session, const struct link *links,
                                   unsigned count, size_t size, unsigned window)
{
    struct flow *flows = allocate_or_fail(2 * (size_t)count, sizeof *flows);
    struct traffic traffic = {session, count, flows, flows, flows + count, NULL};
    for (unsigned i = 0; i < count; i++) {
        if (links[i].sender)
            flow_open(&traffic.senders[i], session, links[i].sender, true, size, window);
        if (links[i].receiver)
            flow_open(&traffic.receivers[i], session, links[i].receiver, false, size, window);
    }
    return traffic;
}

static void traffic_close(struct traffic *traffic)
{
    for (unsigned i = 0; i < 2 * traffic->link_count; i++)
        if (is_open(&traffic->flows[i]))
            flow_close(&traffic->flows[i]);
    free(traffic->flows);
}

struct measurement tallies_combine(const struct session *session, struct tally own)
{
    struct tally other = {0};
    if (session->sides != SIDE_BOTH) {
        channel_send(session->channel, &own, sizeof own);
        channel_receive(session->channel, &other, sizeof other);
    }
    uint64_t sent = own.sent + other.sent, received = own.received + other.received;
    if (sent != received)
        fail("%" PRIu64 " messages were sent, but %" PRIu64 " arrived", sent, received);
    return (struct measurement){
        .count = received,
        .elapsed_ns = MAX(own.elapsed_ns, other.elapsed_ns),
        .cpu = {own.cpu.own + other.cpu.own, own.cpu.watched + other.cpu.watched},
    };
}

static struct measurement run(struct traffic *traffic, driver drive, uint64_t duration,
                              enum checks checks)
{
    struct session *session = traffic->session;
    unsigned links = traffic->link_count;
    for (unsigned i = 0; i < 2 * links; i++)
        if (is_open(&traffic->flows[i]))
            flow_begin(&traffic->flows[i], session->streams + i % links, checks);
    session->streams += links;
    session_meet(session);

    struct cpu_time cpu = cpu_now(&session->options->watch);
    uint64_t start = clock_now();
    drive(traffic, start + duration);
    struct tally tally = {.elapsed_ns = clock_now() - start};
    tally.cpu = cpu_since(&session->options->watch, cpu);

    for (unsigned i = 0; i < links; i++) {
        tally.sent += traffic->senders[i].end;
        tally.received += traffic->receivers[i].end;
        flow_check_rest(&traffic->receivers[i]);
    }
    return tallies_combine(session, tally);
}

/* The warm-up checks every byte, at a cost that the timed run is spared. */
static struct measurement warm_up_and_run(struct traffic *traffic, driver drive)
{
    const struct plan *plan = &traffic->session->plan;
    run(traffic, drive, MIN(plan->duration_ns / 2, WARM_UP_MAX), plan->checks ?: CHECK_ALL);
    return run(traffic, drive, plan->duration_ns, plan->checks);
}

struct measurement measure_latency(struct session *session, size_t size)
{
    watchdog_set_activity("latency at %zu bytes", size);
    struct link links[] = {[PING] = session->forward[0], [PONG] = session->back};
    struct traffic traffic = traffic_open(session, links, 2, size, 1);
    traffic.half_trips = allocate_or_fail(1, sizeof *traffic.half_trips);
    struct measurement result = warm_up_and_run(&traffic, drive_ping_pong);
    result.median_ns = histogram_percentile(traffic.half_trips, 50);
    result.p99_ns = histogram_percentile(traffic.half_trips, 99);
    free(traffic.half_trips);
    traffic_close(&traffic);
    return result;
}

struct measurement measure_bandwidth(struct session *session, size_t size)
{
    watchdog_set_activity("bandwidth at %zu bytes", size);
    struct traffic traffic = traffic_open(session, session->forward, session->plan.connections,
                                          size, session->plan.window);
    struct measurement result = warm_up_and_run(&traffic, drive_stream);
    traffic_close(&traffic);
    return result;
}

/* Returns how many ranges it registered and released. */
static unsigned register_each_range(const struct session *session, const struct buffer *live)
{
    enum {
        RANGE = 64 * 1024
    };
    unsigned count = 0;
    for (size_t offset = 0; offset + RANGE <= live->size; offset += RANGE, count++) {
        void *region;
        require(plugin_reg_mr(&session->plugin, live->comm, live->bytes + offset, RANGE,
                              NET_POINTER_HOST, &region),
                "regMr");
        require(session->plugin.net.dereg_mr(live->comm, region), "deregMr");
    }
    watchdog_note_progress();
    return count;
}

struct measurement measure_registration(const struct session *session)
{
    enum {
        LIVE_SIZE = 16 << 20
    };
    watchdog_set_activity("registration");
    const struct link *link = &session->forward[0];
    struct buffer live =
        buffer_open(session, link->sender ? link->sender : link->receiver, LIVE_SIZE);
    register_each_range(session, &live);

    struct measurement result = {0};
    struct cpu_time cpu = cpu_now(&session->options->watch);
    for (uint64_t start = clock_now(); result.elapsed_ns < session->plan.duration_ns;) {
        result.count += register_each_range(session, &live);
        result.elapsed_ns = clock_now() - start;
    }
    result.cpu = cpu_since(&session->options->watch, cpu);
    buffer_close(session, &live);
    return result;
}

struct measurement measure_idle(const struct session *session)
{
    watchdog_set_activity("idling");
    session_meet(session);
    struct tally tally = {0};
    struct cpu_time cpu = cpu_now(&session->options->watch);
    uint64_t duration = session->plan.duration_ns;
    for (uint64_t start = clock_now(); tally.elapsed_ns < duration;) {
        usleep(MIN(IDLE_NAP, duration - tally.elapsed_ns) / MICROSECOND);
        watchdog_note_progress();
        tally.elapsed_ns = clock_now() - start;
    }
    tally.cpu = cpu_since(&session->options->watch, cpu);
    return tallies_combine(session, tally);
}
