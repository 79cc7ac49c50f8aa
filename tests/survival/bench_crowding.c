/* How much one caller delays another user, and grows the daemon. Run it as root.
 *
 * "Answer" is the other user's round trip to the control thread, which also sends the heartbeats.
 * "Set-up" is its attaching, connecting, registering and sending of one message.
 *
 * usage: bench_crowding [--connections N] [--sockets N] [CASE...] */
#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/paths.h"
#include "tests/survival/raw.h"

enum {
    SAMPLES_MAX = 100000,
    SOCKETS_MAX = 2000,
    MEASURED_MS = 3000,
};

static unsigned connections, sockets;
static uint16_t metrics_port;
static struct raw raws[SOCKETS_MAX];

static void sample_until_resumed(const char *what, uint64_t (*sample)(void))
{
    static uint64_t times[SAMPLES_MAX];
    unsigned count = 0;
    sample();
    rank_pause();
    for (; count < SAMPLES_MAX && (!count || !rank_is_resumed()); clock_sleep_ms(5))
        times[count++] = sample();
    sort_times(times, count);
    printf("# %s: median %.1f ms, most %.1f ms, of %u\n", what, to_ms(times[count / 2]),
           to_ms(times[count - 1]), count);
    fflush(stdout);
}

static Ferry__Request *status_request(void)
{
    static Ferry__Query query = FERRY__QUERY__INIT;
    static Ferry__Request request;
    query.status = true;
    request = *RAW_REQUEST(QUERY, query, &query);
    return &request;
}

static uint64_t time_an_answer(void)
{
    uint64_t began = clock_now();
    raw_ask(raws, status_request(), NULL, 0);
    return clock_now() - began;
}

static void time_answers(void)
{
    child_become(OTHER_USER + 1);
    raws[0] = raw_connect(own_ferryd(), CLIENT_SOCKET);
    sample_until_resumed("answer", time_an_answer);
}

static uint64_t time_a_set_up(void)
{
    uint64_t began = clock_now();
    struct raw raw = raw_join(own_ferryd());
    exchange_with_self();
    uint64_t took = clock_now() - began;
    raw_close(&raw);
    return took;
}

static void time_set_ups(void)
{
    job_start_as(OTHER_USER + 1);
    job_connect_to_self(&(void *){NULL}, &(void *){NULL});
    sample_until_resumed("set-up", time_a_set_up);
}

/* The culprit pauses once it is ready, and misbehaves when it is resumed. */
static void measure_beside(void (*culprit)(void))
{
    char setting[48];
    close(listen_on_loopback(&metrics_port));
    snprintf(setting, sizeof setting, "metrics.listen=127.0.0.1:%u", metrics_port);
    struct ferryd *ferryd = FERRYD_RUN(NEAR, "engine.spin=50us", "log.level=error", setting);
    struct rank *ranks[] = {rank_start(ferryd, time_answers), rank_start(ferryd, time_set_ups),
                            rank_start(ferryd, culprit)};
    for (unsigned i = 0; i < 3; i++)
        rank_await(ranks[i]);
    uint64_t before = process_status(ferryd->pid, "RssAnon:", 10), most = before;
    for (unsigned i = 0; i < 3; i++)
        rank_resume(ranks[i]);
    for (uint64_t until = clock_now_ms() + MEASURED_MS; clock_now_ms() < until;
         clock_sleep_ms(20)) {
        uint64_t now = process_status(ferryd->pid, "RssAnon:", 10);
        most = now > most ? now : most;
    }
    for (unsigned i = 0; i < 2; i++) {
        rank_resume(ranks[i]);
        rank_finish(ranks[i]);
    }
    uint64_t last = process_status(ferryd->pid, "RssAnon:", 10);
    printf("# the daemon grew by %.1f MiB\n", (double)((last > most ? last : most) - before) / KIB);
    rank_kill(ranks[2]);
    ferryd_kill(ferryd);
}

static void hold_listeners(void)
{
    static struct raw owner;
    child_become(OTHER_USER);
    owner = raw_join(own_ferryd());
    raw_listen(&owner, connections);
}

static void open_sockets(const char *name)
{
    for (unsigned i = 0; i < sockets; i++)
        raws[i] = raw_connect(own_ferryd(), name);
}

static void do_nothing(void)
{
    rank_pause();
    pause();
}

static void ask_and_never_read(void)
{
    hold_listeners();
    open_sockets(CLIENT_SOCKET);
    rank_pause();
    for (unsigned i = 0; i < sockets; i++)
        raw_request_connections(&raws[i]);
    pause();
}

static void repeat_on_every_socket(const Ferry__Request *request)
{
    static char answers[64 * KIB];
    rank_pause();
    for (unsigned i = 0;; i = (i + 1) % sockets) {
        for (unsigned burst = 0; burst < 16 && raw_send(&raws[i], request, NULL, 0); burst++) {
        }
        recv(raws[i].socket, answers, sizeof answers, MSG_DONTWAIT);
    }
}

static void ask_without_end(void)
{
    child_become(OTHER_USER);
    open_sockets(CLIENT_SOCKET);
    repeat_on_every_socket(status_request());
}

static void ping_without_end(void)
{
    Ferry__Ping ping = FERRY__PING__INIT;
    ping.address = (char *)peer_address(own_ferryd());
    open_sockets(ADMIN_SOCKET);
    repeat_on_every_socket(RAW_REQUEST(PING, ping, &ping));
}

static void call_without_end(void)
{
    child_become(OTHER_USER);
    rank_pause();
    for (;;) {
        struct raw raw = {.socket = frame_connect(own_ferryd()->dir, CLIENT_SOCKET)};
        if (raw.socket < 0)
            continue;
        raw_send(&raw, status_request(), NULL, 0);
        raw_close(&raw);
    }
}

static void scrape_without_end(void)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    static char text[64 * KIB];
    int scrapers[16];
    hold_listeners();
    for (rank_pause();;) {
        for (unsigned i = 0; i < 16; i++)
            send(scrapers[i] = connect_on_loopback(metrics_port), request, sizeof request - 1, 0);
        for (unsigned i = 0; i < 16; close(scrapers[i++]))
            while (recv(scrapers[i], text, sizeof text, 0) > 0) {
            }
    }
}

static void connect_and_exit(void)
{
    job_start_as(OTHER_USER);
    for (unsigned i = 0; i < connections / 2; i++)
        job_connect_to_self(&(void *){NULL}, &(void *){NULL});
    rank_pause();
    clock_sleep_ms(100);
    _exit(0);
}

#define SCENARIO(name, culprit)  \
    static void name(void)       \
    {                            \
        measure_beside(culprit); \
    }

SCENARIO(no_one_misbehaves, do_nothing)
SCENARIO(unread_reports, ask_and_never_read)
SCENARIO(a_flood_of_requests, ask_without_end)
SCENARIO(a_flood_of_pings, ping_without_end)
SCENARIO(a_flood_of_callers, call_without_end)
SCENARIO(a_flood_of_scrapes, scrape_without_end)
SCENARIO(a_large_job_exits, connect_and_exit)

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(no_one_misbehaves), CASE(unread_reports),     CASE(a_flood_of_requests),
        CASE(a_flood_of_pings),  CASE(a_flood_of_callers), CASE(a_flood_of_scrapes),
        CASE(a_large_job_exits),
    };
    struct rlimit files;
    (void)argc;
    connections = take_option(argv, "--connections", 16000);
    sockets = take_option(argv, "--sockets", 1900);
    CHECK(sockets <= SOCKETS_MAX && getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    return HARNESS_RUN(argv, NULL, cases);
}
