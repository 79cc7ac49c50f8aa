#include "daemon/server/listeners.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/node/lacks.h"
#include "daemon/server/stream_port.h"

/* Callers of all users wait in one line, so it must move fast. */
#define ACCEPTING_SLICE (250 * MICROSECOND)

enum {
    /* After an error that would come again at once. */
    PAUSE_MS = 100
};

static void on_listener(uv_poll_t *poll, int status, int events);

static void watch_all(uv_timer_t *timer)
{
    struct listeners *listeners = CONTAINER_OF(timer, struct listeners, pause);
    for (int which = 0; which < listeners->count; which++)
        uv_poll_start(&listeners->polls[which], UV_READABLE, on_listener);
}

static int take_caller(const struct listeners *listeners, enum listener which)
{
    return accept4(listeners->sockets[which], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static bool is_out_of_fds(int socket)
{
    return socket < 0 && (errno == EMFILE || errno == ENFILE);
}

/* False, with errno set, if it took none. */
static bool accept_one(struct listeners *listeners, enum listener which)
{
    struct channels *channels = listeners->channels;
    reserve_refill(&channels->reserve);
    int socket = take_caller(listeners, which);
    bool on_reserve = is_out_of_fds(socket) && which < LISTENER_PEER;
    /* Another thread may get the freed one first. */
    while (on_reserve && is_out_of_fds(socket) &&
           reserve_spend(&channels->reserve, which == LISTENER_ADMIN))
        socket = take_caller(listeners, which);
    if (socket >= 0 && which >= LISTENER_PEER)
        channel_accept_peer(channels, socket, which > LISTENER_PEER);
    else if (socket >= 0)
        channel_accept_client(channels, socket, which == LISTENER_ADMIN, on_reserve);
    return socket >= 0;
}

static void on_listener(uv_poll_t *poll, int status, int events)
{
    struct listeners *listeners = poll->data;
    enum listener which = (enum listener)(poll - listeners->polls);
    (void)status, (void)events;
    for (uint64_t until = clock_now() + ACCEPTING_SLICE; accept_one(listeners, which);)
        if (clock_now() > until)
            return;
    bool would_repeat = errno != EAGAIN && errno != EINTR && errno != ECONNABORTED;
    reserve_refill(&listeners->channels->reserve);
    if (!would_repeat)
        return;
    lack_of_fds(listeners->channels->node);
    uv_poll_stop(poll);
    if (!uv_is_active((uv_handle_t *)&listeners->pause))
        uv_timer_start(&listeners->pause, watch_all, PAUSE_MS, 0);
    channels_free_reserve(listeners->channels);
}

bool listeners_open(struct listeners *listeners, struct error *why)
{
    const struct node *node = listeners->channels->node;
    int *sockets = listeners->sockets;
    for (; listeners->count < LISTENERS; listeners->count++)
        sockets[listeners->count] = listeners->dir->listeners[listeners->count];
    for (unsigned nic = 0; nic < node->nic_count; nic++) {
        if (!stream_port_open(&node->nics[nic], sockets[LISTENER_PEER], &sockets[listeners->count],
                              why))
            return false;
        listeners->count += sockets[listeners->count] >= 0;
    }
    return true;
}

void listeners_close(struct listeners *listeners)
{
    for (int which = LISTENERS; which < listeners->count; which++)
        close(listeners->sockets[which]);
}

void listeners_start(struct listeners *listeners)
{
    uv_loop_t *loop = listeners->channels->loop;
    uv_timer_init(loop, &listeners->pause);
    for (int which = 0; which < listeners->count; which++) {
        uv_poll_init(loop, &listeners->polls[which], listeners->sockets[which]);
        listeners->polls[which].data = listeners;
    }
    reserve_refill(&listeners->channels->reserve);
    watch_all(&listeners->pause);
}

void listeners_stop(struct listeners *listeners)
{
    uv_timer_stop(&listeners->pause);
    for (int which = 0; which < listeners->count; which++)
        uv_poll_stop(&listeners->polls[which]);
}
