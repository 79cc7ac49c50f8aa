#include "daemon/server/server.h"

#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/admin/query.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/control/control.h"
#include "daemon/engine/threads.h"
#include "daemon/job/job.h"
#include "daemon/node/events.h"
#include "daemon/node/placement.h"
#include "daemon/server/counter_watch.h"
#include "daemon/server/drains.h"
#include "daemon/server/gauges.h"
#include "daemon/server/health.h"
#include "daemon/server/listeners.h"
#include "daemon/server/metrics_http.h"
#include "daemon/server/nic_scan.h"
#include "daemon/server/offload.h"
#include "daemon/server/recorder.h"
#include "daemon/server/reload.h"

enum {
    STOP_TIMEOUT_MS = 10000,
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

#define POKE_PATIENCE SECOND

struct server {
    struct platform platform;
    const struct server_parts *parts;
    uv_loop_t loop;
    struct node node;
    struct channels channels;
    struct listeners listeners;
    struct health health;
    struct gauges gauges;
    struct counter_watch counters;
    struct offload *offload;
    struct recorder *recorder;
    struct nic_scan nic_scan;
    bool outgrown;
    struct threads *threads;
    struct copier *copier;
    struct metrics_http *metrics;
    uv_poll_t mail, port_events[NICS_MAX];
    uv_signal_t signals[COUNT_OF(handled_signals)];
    uv_prepare_t before_waiting;
    uv_timer_t tick, watchdog, stop_timeout;
    uint64_t poke_at;
    bool is_stuck;
};

static struct server *server_of(struct platform *platform)
{
    return CONTAINER_OF(platform, struct server, platform);
}

static uint64_t platform_now(struct platform *platform)
{
    (void)platform;
    return clock_now();
}

static void platform_random(struct platform *platform, void *bytes, size_t size)
{
    (void)platform;
    while (getrandom(bytes, size, 0) != (ssize_t)size) {
    }
}

static void platform_offload(struct platform *platform, struct work_item *item)
{
    offload_submit(server_of(platform)->offload, item);
}

static struct channel *platform_dial(struct platform *platform,
                                     const struct socket_address *address, struct peer *peer)
{
    return channel_dial(&server_of(platform)->channels, address, peer);
}

static void platform_remember_drain(struct platform *platform, const char *nic,
                                    const struct drain *drain)
{
    drain_save(server_of(platform)->parts->runtime_dir, nic, drain);
}

static uint64_t platform_workers_starved(struct platform *platform)
{
    return threads_starved(server_of(platform)->threads);
}

static void platform_count_fds(struct platform *platform)
{
    health_count_fds(&server_of(platform)->health);
}

static void platform_recall(struct platform *platform, struct local_client *client,
                            const Ferry__Recall *request)
{
    recorder_recall(server_of(platform)->recorder, client, request);
}

static void platform_gauge(struct platform *platform, const struct orderer *orderer,
                           const Ferry__Order *order)
{
    gauges_start(&server_of(platform)->gauges, orderer, order);
}

static void on_mail(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    mailbox_woke(&((struct server *)poll->loop->data)->node.mailbox);
}

static void on_port_event(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    control_refresh_nics(&((struct server *)poll->loop->data)->node);
}

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
}

static void give_up_stopping(uv_timer_t *timer)
{
    (void)timer;
    log_fatal("something would not stop; exiting anyway");
    _exit(EXIT_FAILURE);
}

static void begin_stopping(struct server *server)
{
    listeners_stop(&server->listeners);
    uv_timer_start(&server->stop_timeout, give_up_stopping, STOP_TIMEOUT_MS, 0);
    channels_drop_visitors(&server->channels);
    control_stop(&server->node);
}

static void before_waiting(uv_prepare_t *prepare)
{
    struct server *server = prepare->loop->data;
    struct node *node = &server->node;
    mailbox_run(&node->mailbox);
    jobs_check_memory(node);
    channels_serve(&server->channels);
    if (server->nic_scan.has_better_fabric && list_is_empty(&node->jobs) && !node->stopping) {
        server->outgrown = true;
        begin_stopping(server);
    }
    gauges_run(&server->gauges);
    counter_watch_run(&server->counters);
    uint64_t due = control_turn(node), channels_due = channels_flush(&server->channels);
    due = channels_due < due ? channels_due : due;
    bool has_stopped = node->stopping && control_is_idle(node);
    if (recorder_run(server->recorder, has_stopped) && has_stopped && !server->nic_scan.running &&
        !server->health.running && !server->counters.running)
        uv_stop(&server->loop);

    uint64_t now = clock_now();
    bool may_wait = due > now && mailbox_may_sleep(&node->mailbox);
    uv_update_time(&server->loop);
    uv_timer_start(&server->tick, on_tick, may_wait ? (due - now) / MILLISECOND + 1 : 0, 0);
}

/* Workers get time to answer a poke, however often this is asked. */
static bool is_alive(void *node)
{
    struct server *server = server_of(((struct node *)node)->platform);
    if (clock_now() >= server->poke_at) {
        server->is_stuck = !threads_are_turning(server->threads);
        server->poke_at = clock_now() + POKE_PATIENCE;
    }
    return !server->is_stuck;
}

static void on_watchdog(uv_timer_t *timer)
{
    if (is_alive(&((struct server *)timer->loop->data)->node))
        sd_notify(0, "WATCHDOG=1");
    else
        log_error("a worker is stuck");
}

static void platform_reload(struct platform *platform)
{
    struct server *server = server_of(platform);
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() / MICROSECOND);
    reload_settings(&server->node, server->parts->source);
    channels_apply_keys(&server->channels);
    gpu_direct_try_again(server->parts->gpu_direct);
    sd_notify(0, "READY=1");
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    if (number != SIGHUP)
        server->outgrown = false;
    if (server->node.stopping)
        return;
    if (number == SIGHUP) {
        platform_reload(&server->platform);
        return;
    }
    sd_notify(0, "STOPPING=1");
    begin_stopping(server);
}

static void adopt_nic(struct server *server, unsigned nic)
{
    server->node.nics[nic].drain =
        drain_load(server->parts->runtime_dir, server->node.nics[nic].info.name);
    int fd = server->node.nics[nic].fabric->event_fd;
    if (fd >= 0 && uv_poll_init(&server->loop, &server->port_events[nic], fd) == 0)
        uv_poll_start(&server->port_events[nic], UV_READABLE, on_port_event);
}

static void on_new_nic(struct nic_scan *scan, unsigned nic)
{
    struct server *server = CONTAINER_OF(scan, struct server, nic_scan);
    adopt_nic(server, nic);
    gpu_direct_try_again(server->parts->gpu_direct);
}

static void watch_everything(struct server *server)
{
    uv_loop_t *loop = &server->loop;
    uint64_t watchdog_us;
    uv_timer_init(loop, &server->tick);
    uv_timer_init(loop, &server->watchdog);
    uv_timer_init(loop, &server->stop_timeout);
    listeners_start(&server->listeners);
    health_start(&server->health);
    uv_poll_init(loop, &server->mail, server->node.mailbox.wake_fd);
    uv_poll_start(&server->mail, UV_READABLE, on_mail);
    for (unsigned nic = 0; nic < server->node.nic_count; nic++)
        adopt_nic(server, nic);
    server->nic_scan =
        (struct nic_scan){&server->node, server->parts->discovery, .added = on_new_nic};
    nic_scan_start(&server->nic_scan, loop);
    gpu_direct_watch(server->parts->gpu_direct, &server->node, loop);
    for (unsigned i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, handled_signals[i]);
    }
    uv_prepare_init(loop, &server->before_waiting);
    uv_prepare_start(&server->before_waiting, before_waiting);
    if (sd_watchdog_enabled(0, &watchdog_us) > 0)
        uv_timer_start(&server->watchdog, on_watchdog, 0, watchdog_us / 4000 + 1);
}

static void announce(const struct node *node)
{
    char address[SOCKET_TEXT_SIZE];
    for (unsigned i = 0; i < node->discovery->count; i++) {
        const struct discovered_nic *nic = &node->discovery->nics[i];
        if (nic->fabric && !nic->info.up)
            log_warning("waiting for %s: %s", nic->info.name, nic->unusable.text);
        else if (nic->fabric)
            log_info("using %s (%s, through %s)", nic->info.name, nic_kind_name(nic->info.kind),
                     nic->fabric->traits.backend);
        else if (!nic->left_out)
            log_warning("cannot use %s: %s", nic->info.name, nic->unusable.text);
    }
    if (!node->nic_count)
        log_error("no NIC is usable, so jobs will be refused; `ferryctl nics` says why");
    if (node->discovery->tcp_fallback.text[0])
        log_warning(TCP_FALLBACK_WARNING, node->discovery->tcp_fallback.text);
    for (unsigned i = 0; i < node->discovery->misfit_count; i++)
        log_warning("%s", node->discovery->misfits[i].text);
    if (!node->maps_host_memory)
        log_info("jobs' host memory will be copied: %s", node->host_memory_why.text);
    log_info("ready: version %s, %u worker(s), peers dial %s", FERRY_VERSION,
             node->engine->options.worker_count, socket_address_format(&node->address, address));
    sd_notifyf(0, "READY=1\nSTATUS=%u NIC(s), peers dial %s", node->nic_count, address);
}

static char *render_metrics(void *node)
{
    return query_metrics(node);
}

static bool serve(struct server *server, struct error *why)
{
    struct node *node = &server->node;
    cpu_set_t cores[WORKERS_MAX];
    for (unsigned worker = 0; worker < node->engine->options.worker_count; worker++)
        cores[worker] = placement_place_worker(node, worker);
    if (node->settings.metrics.listen.port &&
        !(server->metrics = metrics_http_start(&server->loop, &node->settings.metrics.listen,
                                               render_metrics, is_alive, node, why)))
        return false;
    if (!listeners_open(&server->listeners, why) ||
        !(server->threads = threads_start(node->engine, cores, why)))
        return false;
    server->recorder = recorder_start(node, server->parts->state_dir);
    watch_everything(server);
    announce(node);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    threads_stop(server->threads);
    recorder_free(server->recorder);
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static unsigned count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed) : 1;
}

static bool start_copier(struct server *server, struct error *why)
{
    const struct settings *settings = &server->node.settings;
    return settings->gpu.mode != GPU_MODE_STAGED ||
           (server->copier = copier_start(settings->engine.spin, why));
}

/* It and the workers post to each other, so it goes after their threads and before their memory. */
static void stop_copier(struct server *server)
{
    if (server->copier)
        copier_stop(server->copier);
    server->copier = NULL;
}

enum server_end server_run(const struct server_parts *parts, struct error *why)
{
    struct server *server = NEW(struct server);
    struct node *node = &server->node;
    server->platform = (struct platform){.now = platform_now,
                                         .random = platform_random,
                                         .offload = platform_offload,
                                         .dial = platform_dial,
                                         .send = channel_send,
                                         .pause = channel_pause,
                                         .has_unread = channel_has_unread,
                                         .hang_up = channel_hang_up,
                                         .remember_drain = platform_remember_drain,
                                         .reload = platform_reload,
                                         .count_fds = platform_count_fds,
                                         .workers_starved = platform_workers_starved,
                                         .recall = platform_recall,
                                         .gauge = platform_gauge};
    server->parts = parts;
    server->channels = (struct channels){
        .loop = &server->loop, .node = node, .reports.turns = &server->channels.turns};
    server->listeners =
        (struct listeners){.channels = &server->channels, .dir = parts->runtime_dir};
    server->health = (struct health){.channels = &server->channels,
                                     .dir = parts->runtime_dir,
                                     .has_helper = parts->maps_host_memory};
    server->gauges = (struct gauges){node, &server->loop, .runtime_dir = parts->runtime_dir->path};
    server->counters.node = node;
    node->platform = &server->platform;
    node->settings = *parts->settings;
    node->settings_path = settings_path(parts->source);
    settings_fit_to_kernel(&node->settings);
    node->discovery = parts->discovery;
    node->address = parts->runtime_dir->advertised;
    node->address_is_strangers = parts->runtime_dir->advertises_stranger;
    gethostname(node->host, sizeof node->host - 1);
    node->pidfd = parts->pidfd;
    node->mailbox.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    node->maps_host_memory = parts->maps_host_memory;
    node->host_memory_why = parts->host_memory_why;
    node->drain = drain_load(parts->runtime_dir, NULL);
    map_seed(node_random(node));

    bool served = false;
    int error = uv_loop_init(&server->loop);
    server->loop.data = server;
    if (error) {
        error_set(why, ERROR_SYSTEM, "cannot create the event loop: %s", uv_strerror(error));
    } else if ((server->offload = offload_start(&node->mailbox, why)) &&
               start_copier(server, why) &&
               control_start(node, count_cores(), server->copier, why)) {
        served = serve(server, why);
        if (!served)
            control_stop(node);
        stop_copier(server);
        control_finish(node);
        metrics_http_stop(server->metrics);
        uv_walk(&server->loop, close_handle, NULL);
        uv_run(&server->loop, UV_RUN_DEFAULT);
        uv_loop_close(&server->loop);
        gauges_stop(&server->gauges);
    }
    stop_copier(server);
    offload_stop(server->offload);
    listeners_close(&server->listeners);
    turns_free(&server->channels.turns);
    reserve_free(&server->channels.reserve);
    *parts->settings = node->settings;
    free(node->reloaded);
    close(node->mailbox.wake_fd);
    enum server_end end = !served            ? SERVER_FAILED
                          : server->outgrown ? SERVER_OUTGROWN
                                             : SERVER_STOPPED;
    free(server);
    return end;
}
