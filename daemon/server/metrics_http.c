#include "daemon/server/metrics_http.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

#define SLOW_RENDER (100 * MICROSECOND)

/* The library's own timeout starts again with every byte, so a slow sender could stay for ever. */
struct visit {
    /* NULL in a free slot. */
    struct MHD_Connection *connection;
    /* In the loop's milliseconds. */
    uint64_t ends_at;
};

struct metrics_http {
    struct MHD_Daemon *library;
    uv_poll_t poll;
    uv_timer_t timer;
    char *(*render)(void *context);
    bool (*is_alive)(void *context);
    void *context;
    /* The last text, and until when it serves. */
    char *text;
    uint64_t fresh_until;
    struct visit visits[METRICS_HTTP_CONNECTIONS_MAX];
    bool slot_freed;
    unsigned closed_handles;
};

static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status, const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, "Connection", "close");
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    enum MHD_Result queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

/* A text that was slow to make serves for a while, so that scrapers get at most a tenth of the
 * loop's time. */
static const char *current_text(struct metrics_http *server)
{
    uint64_t began = clock_now();
    if (began < server->fresh_until)
        return server->text;
    free(server->text);
    server->text = server->render(server->context);
    uint64_t now = clock_now();
    server->fresh_until = server->text && now - began > SLOW_RENDER ? now + 9 * (now - began) : 0;
    return server->text;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body, size_t *body_size, void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    struct metrics_http *server = context;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
    if (strcmp(path, "/livez") == 0)
        return server->is_alive(server->context)
                   ? reply(connection, MHD_HTTP_OK, "Alive.\n")
                   : reply(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "A worker is stuck.\n");
    if (strcmp(path, "/metrics") != 0)
        return reply(connection, MHD_HTTP_NOT_FOUND, "Ferry's metrics are at /metrics.\n");
    const char *text = current_text(server);
    if (!text)
        return reply(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, "Out of memory.\n");
    return reply(connection, MHD_HTTP_OK, text);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)state;
    struct metrics_http *server = context;
    bool started = event == MHD_CONNECTION_NOTIFY_STARTED;
    for (struct visit *visit = server->visits; visit < server->visits + COUNT_OF(server->visits);
         visit++) {
        if (visit->connection == (started ? NULL : connection)) {
            visit->connection = started ? connection : NULL;
            visit->ends_at = uv_now(server->timer.loop) + METRICS_HTTP_LIFETIME_MS;
            server->slot_freed |= !started;
            return;
        }
    }
}

/* Returns the milliseconds until the next one is due, or NEVER. */
static uint64_t end_overdue_visits(struct metrics_http *server)
{
    uint64_t now = uv_now(server->timer.loop), wait = NEVER;
    for (size_t i = 0; i < COUNT_OF(server->visits); i++) {
        const struct visit *visit = &server->visits[i];
        if (!visit->connection)
            continue;
        if (visit->ends_at > now)
            wait = MIN(wait, visit->ends_at - now);
        else
            shutdown(MHD_get_connection_info(visit->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                         ->connect_fd,
                     SHUT_RDWR);
    }
    return wait;
}

static void on_timer(uv_timer_t *timer);

static void serve(struct metrics_http *server)
{
    server->slot_freed = false;
    MHD_run(server->library);
    uint64_t wait = end_overdue_visits(server);
    MHD_UNSIGNED_LONG_LONG library_wait;
    if (MHD_get_timeout(server->library, &library_wait) == MHD_YES)
        wait = MIN(wait, library_wait);
    /* A library that was full watches its listener again only on its next run. */
    if (server->slot_freed)
        wait = 0;
    /* Never 0: libuv before 1.45 would run the timer again without polling. */
    if (wait == NEVER)
        uv_timer_stop(&server->timer);
    else
        uv_timer_start(&server->timer, on_timer, MAX(wait, 1), 0);
}

static void on_timer(uv_timer_t *timer)
{
    serve(timer->data);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    serve(poll->data);
}

static int open_listener(const struct socket_address *address, struct error *why)
{
    struct sockaddr_storage system;
    socklen_t size = socket_address_to_system(address, &system);
    int fd = socket(system.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)&system, size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    const char *cause = strerror(errno);
    char text[SOCKET_TEXT_SIZE];
    error_set(why, ERROR_SYSTEM, "cannot serve metrics on %s: %s; change metrics.listen",
              socket_address_format(address, text), cause);
    if (fd >= 0)
        close(fd);
    return -1;
}

static bool start_library(struct metrics_http *server, uv_loop_t *loop, int listener)
{
    server->library = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)METRICS_HTTP_CONNECTIONS_MAX,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_END);
    if (!server->library)
        return false;
    int epoll = MHD_get_daemon_info(server->library, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (uv_poll_init(loop, &server->poll, epoll) == 0)
        return true;
    MHD_stop_daemon(server->library);
    return false;
}

struct metrics_http *metrics_http_start(uv_loop_t *loop, const struct socket_address *address,
                                        char *(*render)(void *context),
                                        bool (*is_alive)(void *context), void *context,
                                        struct error *why)
{
    int listener = open_listener(address, why);
    if (listener < 0)
        return NULL;
    struct metrics_http *server = NEW(struct metrics_http);
    if (!start_library(server, loop, listener)) {
        error_set(why, ERROR_SYSTEM, "cannot start the metrics server: %s", strerror(errno));
        free(server);
        return NULL;
    }
    server->render = render;
    server->is_alive = is_alive;
    server->context = context;
    uv_timer_init(loop, &server->timer);
    server->poll.data = server->timer.data = server;
    uv_poll_start(&server->poll, UV_READABLE, on_readable);
    return server;
}

static void on_closed(uv_handle_t *handle)
{
    struct metrics_http *server = handle->data;
    if (++server->closed_handles == 2)
        free(server);
}

void metrics_http_stop(struct metrics_http *server)
{
    if (!server)
        return;
    uv_close((uv_handle_t *)&server->timer, on_closed);
    uv_close((uv_handle_t *)&server->poll, on_closed);
    MHD_stop_daemon(server->library);
    free(server->text);
}
