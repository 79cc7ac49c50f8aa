#include "tests/integration/harness/stream.h"

enum {
    DEFAULT_DEPTH = 8,
    FENCE_SIZE = 64,
    FENCE_BYTE = 0xf5,
};

struct run {
    const struct stream *stream;
    void *comm;
    unsigned depth, posted, done;
    /* An endless stream ends with an empty message, and has no other. */
    unsigned count;
    size_t stride;
    struct buffer buffer;
    void *requests[NET_REQUESTS_MAX];
};

static size_t size_of(const struct stream *stream, unsigned message)
{
    if (stream->sizes)
        return stream->sizes[message];
    uint64_t random = pattern_seed(stream->seed, message);
    random = (random ^ random >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    unsigned halvings = (random >> 56) % (64 - (unsigned)__builtin_clzll(stream->size_max));
    return 1 + (random >> 8) % (stream->size_max >> halvings);
}

uint64_t stream_bytes(const struct stream *stream)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < stream->count; i++)
        bytes += size_of(stream, i);
    return bytes;
}

static struct buffer slot_of(const struct run *run, unsigned message, size_t offset, size_t size)
{
    return buffer_part(&run->buffer, message % run->depth * run->stride + offset, size);
}

static enum net_result post_send(struct run *run, void **request)
{
    const struct stream *stream = run->stream;
    bool ends = !stream->count && stream->is_over && stream->is_over();
    struct buffer message = slot_of(run, run->posted, 0, ends ? 0 : size_of(stream, run->posted));
    if (ends)
        run->count = run->posted + 1;
    buffer_fill(&message, pattern_seed(stream->seed, run->posted));
    return job_try_send(run->comm, &message, 0, request);
}

static void finish_send(struct run *run, size_t size)
{
    if (run->stream->count || run->done + 1 != run->count)
        assert_int_equal(size, size_of(run->stream, run->done));
}

static enum net_result post_receive(struct run *run, void **request)
{
    struct buffer room = slot_of(run, run->posted, 0, run->stride);
    memset(room.bytes + size_of(run->stream, run->posted), FENCE_BYTE, FENCE_SIZE);
    return job_try_receive(run->comm, 1, &room, (int[]){0}, request);
}

static void finish_receive(struct run *run, size_t size)
{
    if (!run->stream->count && !size) {
        run->count = run->done + 1;
        return;
    }
    assert_int_equal(size, size_of(run->stream, run->done));
    struct buffer message = slot_of(run, run->done, 0, size);
    struct buffer fence = slot_of(run, run->done, size, FENCE_SIZE);
    buffer_check(&message, pattern_seed(run->stream->seed, run->done));
    CHECK(buffer_is_all(&fence, FENCE_BYTE));
}

static struct run plan(void *comm, const struct stream *stream)
{
    struct run run = {.stream = stream,
                      .comm = comm,
                      .depth = stream->depth ? stream->depth : DEFAULT_DEPTH,
                      .count = stream->count ? stream->count : UINT32_MAX};
    size_t largest = stream->size_max;
    for (unsigned i = 0; stream->sizes && i < stream->count; i++)
        largest = stream->sizes[i] > largest ? stream->sizes[i] : largest;
    run.stride = (largest + FENCE_SIZE + 7) / 8 * 8;
    CHECK(run.depth <= NET_REQUESTS_MAX);
    run.buffer =
        buffer_allocate(stream->memory ? stream->memory : &shared_memory, run.stride * run.depth);
    return run;
}

static enum net_result drive(struct run run, enum net_result (*post)(struct run *, void **),
                             void (*finish)(struct run *, size_t))
{
    enum net_result result = buffer_register(&run.buffer, run.comm), refusal = NET_SUCCESS;
    while (!result && run.done < run.count) {
        /* What was posted before a refusal may still have been delivered. */
        if (!refusal && run.posted < run.count && run.posted - run.done < run.depth) {
            refusal = post(&run, &run.requests[run.posted % run.depth]);
            run.posted += !refusal;
            continue;
        }
        int size = -1;
        result = run.done == run.posted ? refusal
                                        : job_try_wait(run.requests[run.done % run.depth], &size);
        if (result)
            break;
        finish(&run, (size_t)size);
        run.done++;
        if (run.stream->on_progress)
            run.stream->on_progress(run.done);
    }
    enum net_result released = job.net.dereg_mr(run.comm, run.buffer.region);
    run.buffer.kind->release(&run.buffer);
    return result ? result : released;
}

enum net_result stream_send(void *sender, const struct stream *stream)
{
    return drive(plan(sender, stream), post_send, finish_send);
}

enum net_result stream_receive(void *receiver, const struct stream *stream)
{
    return drive(plan(receiver, stream), post_receive, finish_receive);
}

void stream_as_sender(const struct stream *stream)
{
    job_start();
    void *sender = job_connect(0);
    OK(stream_send(sender, stream));
    OK(job.net.close_send(sender));
    OK(plugin_finalize(&job));
}

void stream_as_receiver(const struct stream *stream)
{
    job_start();
    void *receiver = job_accept(0);
    OK(stream_receive(receiver, stream));
    OK(job.net.close_recv(receiver));
    OK(plugin_finalize(&job));
}
