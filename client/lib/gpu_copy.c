/* Small copies to the GPU, which only the job's own context can make promptly (proto/ring.h). */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "client/lib/attach.h"
#include "client/lib/gpu.h"

enum {
    AWAIT_COPY_MS = 1000
};

struct gpu_stream {
    struct gpu_stream *next;
    const struct cuda *cuda;
    void *context, *handle;
};

/* What a receive keeps between copies. */
struct gpu_event {
    const struct gpu_stream *stream;
    void *handle;
};

struct gpu_stream *gpu_stream(const struct cuda *cuda, struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct gpu_stream *streams;
    struct gpu_stream made = {.cuda = cuda}, *stream;
    if (!gpu_check(cuda->context_get(&made.context), "find the CUDA context", error))
        return NULL;

    pthread_mutex_lock(&lock);
    for (stream = streams; stream && stream->context != made.context;)
        stream = stream->next;
    if (!stream &&
        gpu_check(cuda->stream_create(&made.handle, CUDA_STREAM_NON_BLOCKING),
                  "create a CUDA stream", error) &&
        ((stream = malloc(sizeof *stream)) || out_of_memory(error))) {
        made.next = streams;
        *stream = made;
        streams = stream;
    }
    pthread_mutex_unlock(&lock);
    return stream;
}

/* NCCL's threads have the context already, so this seldom switches. */
struct visit {
    void *context_before;
    int capture_mode;
};

static struct visit enter(const struct gpu_stream *stream)
{
    struct visit visit = {.capture_mode = CUDA_CAPTURE_RELAXED};
    stream->cuda->context_get(&visit.context_before);
    if (visit.context_before != stream->context)
        stream->cuda->context_set(stream->context);
    stream->cuda->capture_mode_swap(&visit.capture_mode);
    return visit;
}

static void leave(const struct gpu_stream *stream, struct visit visit)
{
    stream->cuda->capture_mode_swap(&visit.capture_mode);
    if (visit.context_before != stream->context)
        stream->cuda->context_set(visit.context_before);
}

void gpu_free_event(void *event)
{
    struct gpu_event *own = event;
    if (own && own->handle) {
        struct visit visit = enter(own->stream);
        own->stream->cuda->event_destroy(own->handle);
        leave(own->stream, visit);
    }
    free(own);
}

bool gpu_start_copy(const struct gpu_export *export, uint64_t to, const void *from, size_t size,
                    void **event, struct error *error)
{
    const struct gpu_stream *stream = export->stream;
    struct gpu_event *own = *event;
    if (!own || own->stream != stream) {
        gpu_free_event(own);
        if (!(*event = own = calloc(1, sizeof *own)))
            return out_of_memory(error);
        own->stream = stream;
    }
    struct visit visit = enter(stream);
    int result =
        own->handle ? CUDA_OK : stream->cuda->event_create(&own->handle, CUDA_EVENT_NO_TIMING);
    if (result == CUDA_OK)
        result = stream->cuda->copy_to_gpu(to, from, size, stream->handle);
    if (result == CUDA_OK)
        result = stream->cuda->event_record(own->handle, stream->handle);
    leave(stream, visit);
    return gpu_check(result, "copy a message to the GPU", error);
}

bool gpu_copy_is_done(void *event, bool *done, struct error *error)
{
    const struct gpu_event *own = event;
    struct visit visit = enter(own->stream);
    int result = own->stream->cuda->event_query(own->handle);
    leave(own->stream, visit);
    *done = result == CUDA_OK;
    return result == CUDA_NOT_READY || gpu_check(result, "copy a message to the GPU", error);
}

void gpu_await_copy(void *event)
{
    struct error ignored;
    bool done = false;
    uint64_t until = now_ms() + AWAIT_COPY_MS;
    while (gpu_copy_is_done(event, &done, &ignored) && !done && ms_until(until))
        sched_yield();
}
