#include "daemon/memory/copier.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"

enum {
    SPARE_EVENTS = 128
};

/* One direction of one GPU. Its copies finish in order. */
struct stream {
    struct gpu *gpu;
    void *handle;
    struct list copies;
    struct list in_busy;
    void *spare_events[SPARE_EVENTS];
    unsigned spare_count;
    struct small_copies small;
    /* Of `copies`. */
    unsigned small_count;
};

struct copier {
    struct mailbox mailbox;
    pthread_t thread;
    uint64_t spin;
    struct message stop;
    bool stopping;
    struct gpu *entered;
    struct list busy;
    struct stream streams[GPUS_MAX][2];
};

static const struct cuda *enter(struct copier *copier, struct gpu *gpu)
{
    if (copier->entered != gpu)
        gpu_enter(gpu);
    copier->entered = gpu;
    return gpu->cuda;
}

static void finish(struct stream *stream, struct gpu_copy *copy, int result)
{
    if (copy->event && stream->spare_count < SPARE_EVENTS)
        stream->spare_events[stream->spare_count++] = copy->event;
    else if (copy->event)
        copy->gpu->cuda->event_destroy(copy->event);
    copy->result = result;
    mailbox_post(copy->reply_to, &copy->message, copy->finished);
}

static bool is_small(const struct gpu_copy *copy)
{
    return copy->to_gpu && copy->size < SMALL_COPY_LIMIT;
}

static int start_on(const struct cuda *cuda, struct stream *stream, const struct gpu_copy *copy)
{
    if (is_small(copy))
        return small_copy_start(&stream->small, cuda, copy->gpu_address, copy->host, copy->size,
                                stream->handle);
    return copy->to_gpu
               ? cuda->copy_to_gpu(copy->gpu_address, copy->host, copy->size, stream->handle)
               : cuda->copy_from_gpu(copy->host, copy->gpu_address, copy->size, stream->handle);
}

static int issue(const struct cuda *cuda, struct stream *stream, struct gpu_copy *copy)
{
    int result = CUDA_OK;
    copy->event = stream->spare_count ? stream->spare_events[--stream->spare_count] : NULL;
    if (!stream->handle)
        result = cuda->stream_create(&stream->handle, CUDA_STREAM_NON_BLOCKING);
    if (result == CUDA_OK && !copy->event)
        result = cuda->event_create(&copy->event, CUDA_EVENT_NO_TIMING);
    if (result == CUDA_OK)
        result = start_on(cuda, stream, copy);
    return result == CUDA_OK ? cuda->event_record(copy->event, stream->handle) : result;
}

static void collect(struct copier *copier, struct stream *stream)
{
    while (!list_is_empty(&stream->copies)) {
        struct gpu_copy *copy = LIST_FIRST(&stream->copies, struct gpu_copy, in_stream);
        int result = enter(copier, copy->gpu)->event_query(copy->event);
        if (result == CUDA_NOT_READY)
            return;
        list_remove(&copy->in_stream);
        stream->small_count -= is_small(copy);
        finish(stream, copy, result);
    }
    list_remove(&stream->in_busy);
}

static void collect_all(struct copier *copier)
{
    LIST_EACH (struct stream, stream, &copier->busy, in_busy)
        collect(copier, stream);
}

static void start_copy(struct message *message)
{
    struct gpu_copy *copy = CONTAINER_OF(message, struct gpu_copy, message);
    struct copier *copier = copy->copier;
    struct stream *stream = &copier->streams[copy->gpu->ordinal][copy->to_gpu];
    stream->gpu = copy->gpu;
    while (is_small(copy) && stream->small_count == SMALL_COPY_SLOTS)
        collect(copier, stream);
    int result = issue(enter(copier, copy->gpu), stream, copy);
    if (result != CUDA_OK) {
        finish(stream, copy, result);
        return;
    }
    stream->small_count += is_small(copy);
    list_append(&stream->copies, &copy->in_stream);
    if (!list_is_linked(&stream->in_busy))
        list_append(&copier->busy, &stream->in_busy);
    /* Starting a whole batch takes longer than its first copies do. */
    collect_all(copier);
}

static void free_stream(struct copier *copier, struct stream *stream)
{
    while (stream->spare_count)
        enter(copier, stream->gpu)->event_destroy(stream->spare_events[--stream->spare_count]);
    if (stream->small.slots)
        small_copies_free(&stream->small, enter(copier, stream->gpu));
}

static void *run(void *argument)
{
    struct copier *copier = argument;
    uint64_t worked_at = 0;
    pthread_setname_np(pthread_self(), "ferry-copier");
    while (!copier->stopping) {
        if (!mailbox_run(&copier->mailbox))
            sched_yield();
        if (!list_is_empty(&copier->busy)) {
            worked_at = clock_now();
            collect_all(copier);
        } else if (!copier->stopping && clock_now() - worked_at > copier->spin &&
                   mailbox_may_sleep(&copier->mailbox)) {
            poll(&(struct pollfd){.fd = copier->mailbox.wake_fd, .events = POLLIN}, 1, -1);
            mailbox_woke(&copier->mailbox);
        }
    }
    for (unsigned i = 0; i < 2 * GPUS_MAX; i++)
        free_stream(copier, &copier->streams[i / 2][i % 2]);
    return NULL;
}

struct copier *copier_start(uint64_t spin, struct error *why)
{
    struct copier *copier = NEW(struct copier);
    copier->spin = spin;
    copier->mailbox.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (copier->mailbox.wake_fd >= 0 && pthread_create(&copier->thread, NULL, run, copier) == 0)
        return copier;
    error_set(why, ERROR_SYSTEM, "cannot start the thread that copies GPU memory");
    free(copier);
    return NULL;
}

static void note_stop(struct message *message)
{
    CONTAINER_OF(message, struct copier, stop)->stopping = true;
}

void copier_stop(struct copier *copier)
{
    mailbox_post(&copier->mailbox, &copier->stop, note_stop);
    pthread_join(copier->thread, NULL);
    close(copier->mailbox.wake_fd);
    free(copier);
}

void copier_submit(struct copier *copier, struct gpu_copy *copy)
{
    copy->copier = copier;
    mailbox_post(&copier->mailbox, &copy->message, start_copy);
}
