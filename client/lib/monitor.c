#include "client/lib/monitor.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/lib/conversation.h"
#include "common/clock.h"
#include "common/thread.h"
#include "proto/paths.h"

static struct monitor *monitor_of(struct client_platform *platform)
{
    return CONTAINER_OF(platform, struct monitor, platform);
}

static uint64_t now(struct client_platform *platform)
{
    (void)platform;
    return clock_now_ms();
}

static bool fill_randomly(struct client_platform *platform, void *bytes, size_t size)
{
    (void)platform;
    return TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) == (ssize_t)size;
}

static void wake(struct client_platform *platform)
{
    eventfd_write(monitor_of(platform)->wake_fd, 1);
}

static int connect_to_daemon(struct client_platform *platform)
{
    struct monitor *monitor = monitor_of(platform);
    int socket = frame_connect(monitor->session->options.runtime_dir, CLIENT_SOCKET);
    monitor->socket = socket < 0 ? -1 : socket;
    return socket < 0 ? -socket : 0;
}

/* One frame at most is queued, since it holds duplicates of its descriptors. */
static enum send_result send_request(struct client_platform *platform,
                                     const Ferry__Request *request, const int *fds,
                                     unsigned fd_count)
{
    struct monitor *monitor = monitor_of(platform);
    if (monitor->writer.queued_bytes)
        return SEND_LATER;
    if (!frame_queue(&monitor->writer, &request->base, fds, fd_count))
        return SEND_FAILED;
    frame_flush(&monitor->writer, monitor->socket);
    return SENT;
}

static enum frame_status receive(struct client_platform *platform, const Ferry__Reply **reply)
{
    struct monitor *monitor = monitor_of(platform);
    enum frame_status status = frame_read(&monitor->reader, monitor->socket);
    *reply = status == FRAME_READY ? (const Ferry__Reply *)monitor->reader.frame.message : NULL;
    if (*reply && (*reply)->kind_case == FERRY__REPLY__KIND_WELCOME && monitor->pidfd < 0)
        monitor->pidfd = frame_take_fd(&monitor->reader.frame, 0);
    return status;
}

static bool daemon_has_exited(struct client_platform *platform)
{
    struct pollfd exited = {monitor_of(platform)->pidfd, POLLIN, 0};
    return exited.fd < 0 || poll(&exited, 1, 0) > 0;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void hang_up(struct client_platform *platform)
{
    struct monitor *monitor = monitor_of(platform);
    frame_reader_clear(&monitor->reader);
    frame_writer_clear(&monitor->writer);
    close_if_open(&monitor->socket);
    close_if_open(&monitor->pidfd);
}

void monitor_init(struct monitor *monitor)
{
    *monitor = (struct monitor){
        .platform = {.now = now,
                     .random = fill_randomly,
                     .wake = wake,
                     .connect = connect_to_daemon,
                     .send = send_request,
                     .receive = receive,
                     .daemon_has_exited = daemon_has_exited,
                     .hang_up = hang_up},
        .stepped = PTHREAD_COND_INITIALIZER,
        .socket = -1,
        .pidfd = -1,
        .wake_fd = -1,
        .reader = {.type = &ferry__reply__descriptor, .max_length = FRAME_MAX_REPLY}};
}

/* Runs a step, and sleeps without the lock until the next is due. */
static void take_turn(struct monitor *monitor)
{
    struct session *session = monitor->session;
    frame_flush(&monitor->writer, monitor->socket);
    unsigned pause = conversation_step(session);
    struct pollfd fds[] = {
        {monitor->wake_fd, POLLIN, 0},
        {monitor->socket, POLLIN | (monitor->writer.queued_bytes ? POLLOUT : 0), 0}};
    if (session->state == SESSION_PARTING)
        fds[1] = (struct pollfd){monitor->pidfd, POLLIN, 0};
    if (session->state == SESSION_FAILED)
        return;
    eventfd_t ignored;
    pthread_mutex_unlock(&session->lock);
    pthread_cond_broadcast(&monitor->stepped);
    if (poll(fds, 2, (int)pause) > 0 && fds[0].revents)
        eventfd_read(monitor->wake_fd, &ignored);
    pthread_mutex_lock(&session->lock);
}

static void *run(void *argument)
{
    struct monitor *monitor = argument;
    pthread_setname_np(pthread_self(), "ferry-monitor");
    pthread_mutex_lock(&monitor->session->lock);
    for (;;)
        take_turn(monitor);
    return NULL;
}

bool monitor_start(struct monitor *monitor, struct error *error)
{
    pthread_t thread = 0;
    monitor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int number = monitor->wake_fd < 0 ? errno : thread_start_masked(&thread, run, monitor);
    if (number)
        return failed(error, ERROR_SYSTEM, "cannot start the plugin's thread: %s",
                      strerror(number));
    pthread_detach(thread);
    return true;
}

bool monitor_attach(struct monitor *monitor, struct session *session, struct error *error)
{
    monitor->session = session;
    while (session->state != SESSION_ATTACHED && session->state != SESSION_FAILED)
        take_turn(monitor);
    *error = session->lost_why;
    return session->state == SESSION_ATTACHED;
}

void monitor_wait(struct monitor *monitor)
{
    pthread_cond_wait(&monitor->stepped, &monitor->session->lock);
}

void monitor_close(struct monitor *monitor)
{
    hang_up(&monitor->platform);
    close_if_open(&monitor->wake_fd);
}
