/* A worker's streams on one NIC: deciding which to serve next, and sleeping on them. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/fabric/tcp/legacy.h"

enum {
    READY_MAX = 16,
    BULK_SENDS_PER_TURN = 4,
    /* An express stream that has just spoken is hot: it is read without asking epoll first. */
    HOT_MAX = 3,
    EMPTY_READS_TO_COOL = 1024,
    /* While only hot streams speak, so many polls go without epoll. */
    POLLS_WITHOUT_EPOLL = 8,
    /* The dialler closes a stream that it no longer needs, but a stranger might not. */
    ORPHANS_MAX = 128,
};

struct fabric_queue *tcp_queue_open(struct fabric *fabric, struct error *why)
{
    struct tcp_queue *queue = NEW(struct tcp_queue);
    queue->base.fabric = fabric;
    queue->fabric = TCP_FABRIC(fabric);
    queue->inbox = alloc_zeroed(1, TCP_INBOX_SIZE);
    int epoll = queue->base.wait_fd = epoll_create1(EPOLL_CLOEXEC);
    int wake = queue->arrivals.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event event = {EPOLLIN, {&queue->arrivals}};
    if (epoll >= 0 && wake >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, wake, &event) == 0)
        return &queue->base;
    error_set(why, ERROR_NIC, "%s: cannot open a queue: %s", queue->fabric->nic.name,
              strerror(errno));
    tcp_queue_close(&queue->base);
    return NULL;
}

void tcp_queue_close(struct fabric_queue *base)
{
    struct tcp_queue *queue = TCP_QUEUE(base);
    assert(!queue->links.count && !queue->mrs.count);
    legacy_queue_close(queue);
    tcp_streams_free_closed(queue);
    pool_clear(&queue->writes);
    pool_clear(&queue->shares);
    backlog_free(&queue->backlog);
    if (queue->arrivals.wake_fd >= 0)
        close(queue->arrivals.wake_fd);
    if (base->wait_fd >= 0)
        close(base->wait_fd);
    free(queue->inbox);
    free(queue);
}

/* Express streams are at the front of the list, and a bulk stream with more goes to its back. */
void tcp_submit(struct fabric_queue *base)
{
    struct tcp_queue *queue = TCP_QUEUE(base);
    for (unsigned bulk = 0; bulk < BULK_SENDS_PER_TURN && !list_is_empty(&queue->sending);) {
        struct tcp_stream *stream = LIST_POP(&queue->sending, struct tcp_stream, in_sending);
        bool was_last = list_is_empty(&queue->sending), is_bulk = stream->kind == TCP_BULK;
        tcp_transmit(stream);
        if (!is_bulk)
            continue;
        /* That took long enough for any stream to have news. */
        queue->needs_epoll = true;
        bulk = was_last ? BULK_SENDS_PER_TURN : bulk + 1;
    }
    if (queue->polls_legacy)
        legacy_ops(queue)->submit(queue->legacy);
}

static void cool(struct tcp_stream *stream)
{
    list_remove(&stream->in_hot);
    stream->queue->hot_count--;
}

static void heat(struct tcp_stream *stream)
{
    struct tcp_queue *queue = stream->queue;
    stream->empty_reads = 0;
    if (list_is_linked(&stream->in_hot) || stream->kind != TCP_EXPRESS || stream->state != TCP_OPEN)
        return;
    if (queue->hot_count == HOT_MAX)
        cool(LIST_FIRST(&queue->hot, struct tcp_stream, in_hot));
    list_append(&queue->hot, &stream->in_hot);
    queue->hot_count++;
}

/* Reading an express stream closes no other that is hot, so the list can be walked. */
static bool read_hot_streams(struct tcp_queue *queue)
{
    bool any = false;
    LIST_EACH (struct tcp_stream, stream, &queue->hot, in_hot) {
        if (tcp_receive(stream)) {
            stream->empty_reads = 0;
            any = true;
        } else if (stream->state == TCP_OPEN && ++stream->empty_reads == EMPTY_READS_TO_COOL) {
            cool(stream);
        }
    }
    return any;
}

static void serve(struct tcp_stream *stream, uint32_t events)
{
    if (stream->state == TCP_CONNECTING) {
        tcp_send_hello(stream);
        return;
    }
    if (stream->state != TCP_CLOSED && events & EPOLLOUT)
        tcp_stream_set_blocked(stream, false);
    if (events & ~(uint32_t)EPOLLOUT && tcp_receive(stream))
        heat(stream);
}

static void serve_ready_streams(struct tcp_queue *queue)
{
    struct epoll_event ready[READY_MAX];
    int count = epoll_wait(queue->base.wait_fd, ready, READY_MAX, 0);
    queue->polls_without_epoll = 0;
    queue->needs_epoll = false;
    for (int i = 0; i < count; i++) {
        struct tcp_stream *stream = ready[i].data.ptr;
        if (ready[i].data.ptr == &queue->arrivals) {
            mailbox_woke(&queue->arrivals);
        } else if (stream) {
            queue->needs_epoll |= stream->kind == TCP_BULK;
            serve(stream, ready[i].events);
        }
    }
}

static void read_streams(struct tcp_queue *queue)
{
    mailbox_run(&queue->arrivals);
    /* What a hot stream has brought does not wait for epoll, unless that is long overdue. */
    unsigned patience = POLLS_WITHOUT_EPOLL * (read_hot_streams(queue) ? 2 : 1);
    if (queue->needs_epoll || !queue->hot_count || ++queue->polls_without_epoll > patience)
        serve_ready_streams(queue);
    tcp_orphans_trim(queue, ORPHANS_MAX);
}

unsigned tcp_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity)
{
    struct tcp_queue *queue = TCP_QUEUE(base);
    backlog_release(&queue->backlog);
    if (queue->backlog.taken >= queue->inbox_needed_until)
        queue->inbox_used = 0;
    if (backlog_count(&queue->backlog) < capacity)
        read_streams(queue);
    tcp_streams_free_closed(queue);

    /* Each kind of link gets half of the room first, so that neither can starve the other. */
    if (!queue->polls_legacy)
        return backlog_take(&queue->backlog, events, capacity);
    unsigned count = backlog_take(&queue->backlog, events, capacity / 2);
    count += legacy_poll(queue, events + count, capacity - count);
    return count + backlog_take(&queue->backlog, events + count, capacity - count);
}

bool tcp_arm(struct fabric_queue *base)
{
    struct tcp_queue *queue = TCP_QUEUE(base);
    queue->polls_without_epoll = POLLS_WITHOUT_EPOLL;
    return !backlog_count(&queue->backlog) && list_is_empty(&queue->sending) &&
           (!queue->polls_legacy || legacy_ops(queue)->arm(queue->legacy)) &&
           mailbox_may_sleep(&queue->arrivals);
}
