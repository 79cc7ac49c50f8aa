#include "daemon/server/gauges.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/alloc.h"

#define PROGRAM "ferryd-gauge"

struct gauge {
    struct gauges *gauges;
    struct list in_ended;
    pid_t pid;
    int socket;
    uv_poll_t poll;
    struct frame_reader reader;
    struct orderer orderer;
    uint64_t check;
    bool has_answered;
};

static void on_closed(uv_handle_t *handle)
{
    struct gauge *gauge = handle->data;
    close(gauge->socket);
    gauge->socket = -1;
}

static void end_running(struct gauges *gauges, const char *why)
{
    struct gauge *gauge = gauges->running;
    if (!gauge)
        return;
    if (!gauge->has_answered && why)
        order_fail(&gauge->orderer, why);
    gauges->running = NULL;
    gauges->node->gauge_pid = 0;
    kill(gauge->pid, SIGKILL);
    frame_reader_clear(&gauge->reader);
    uv_close((uv_handle_t *)&gauge->poll, on_closed);
    list_append(&gauges->ended, &gauge->in_ended);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct gauge *gauge = poll->data;
    (void)events;
    enum frame_status read = status < 0 ? FRAME_CLOSED : frame_read(&gauge->reader, gauge->socket);
    if (read == FRAME_READY && !gauge->has_answered) {
        order_answer(&gauge->orderer, (Ferry__Result *)gauge->reader.frame.message);
        gauge->has_answered = true;
    } else if (read != FRAME_AGAIN) {
        end_running(gauge->gauges, PROGRAM " ended without an answer");
    }
}

/* It is installed beside the daemon. Returns 0 or an errno. */
static int spawn(const char *runtime_dir, int socket, pid_t *pid)
{
    char path[PATH_MAX + sizeof PROGRAM] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;
    posix_spawn_file_actions_t actions;
    if (!slash)
        return ENOENT;
    memcpy(slash + 1, PROGRAM, sizeof PROGRAM);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    int error = posix_spawn(pid, path, &actions, NULL,
                            (char *[]){(char *)PROGRAM, (char *)runtime_dir, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static int begin(struct gauges *gauges, const struct orderer *orderer, const Ferry__Order *order)
{
    int ends[2];
    pid_t pid = 0;
    struct frame_writer writer = {0};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return errno;
    /* An empty socket holds any order. */
    bool told = frame_queue(&writer, &order->base, NULL, 0) && frame_flush(&writer, ends[0]);
    int error = told ? spawn(gauges->runtime_dir, ends[1], &pid) : ENOMEM;
    frame_writer_clear(&writer);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return error;
    }
    struct gauge *gauge = gauges->running = NEW(struct gauge);
    *gauge = (struct gauge){
        .gauges = gauges,
        .pid = gauges->node->gauge_pid = pid,
        .socket = ends[0],
        .reader = {.type = &ferry__result__descriptor, .max_length = FRAME_MAX_REQUEST},
        .orderer = *orderer,
        .check = order->check};
    uv_poll_init(gauges->loop, &gauge->poll, gauge->socket);
    gauge->poll.data = gauge;
    uv_poll_start(&gauge->poll, UV_READABLE, on_readable);
    return 0;
}

void gauges_start(struct gauges *gauges, const struct orderer *orderer, const Ferry__Order *order)
{
    struct error why;
    if (gauges->running && gauges->running->check != order->check) {
        order_fail(orderer, "another check is using it");
        return;
    }
    end_running(gauges, "the next order has come");
    int error = begin(gauges, orderer, order);
    if (!error)
        return;
    error_set(&why, ERROR_SYSTEM, "cannot start " PROGRAM ": %s", strerror(error));
    order_fail(orderer, why.text);
}

static void reap(struct gauges *gauges, int options)
{
    LIST_EACH (struct gauge, gauge, &gauges->ended, in_ended) {
        if (gauge->socket >= 0 || waitpid(gauge->pid, NULL, options) == 0)
            continue;
        list_remove(&gauge->in_ended);
        free(gauge);
    }
}

void gauges_run(struct gauges *gauges)
{
    struct gauge *gauge = gauges->running;
    if (gauge &&
        (gauges->node->stopping || !map_get(&gauges->node->channels, gauge->orderer.channel) ||
         (!gauge->has_answered && order_yields(&gauge->orderer))))
        end_running(gauges, NULL);
    reap(gauges, WNOHANG);
}

void gauges_stop(struct gauges *gauges)
{
    assert(!gauges->running);
    reap(gauges, 0);
}
