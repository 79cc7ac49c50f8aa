/* Streams, events, pinned memory and copies. */
#include <stdlib.h>
#include <string.h>

#include "common/list.h"
#include "tests/integration/fake_cuda/state.h"

enum {
    POLLS_PER_COPY = 3,
    /* A plain copy to the GPU that is shorter waits for a time slice. */
    PROMPT_COPY_BYTES = 24 << 10,
};

struct stream {
    struct list in_all, copies;
    int gpu;
    uint64_t started, finished;
    unsigned polls;
};

struct copy {
    struct list in_stream;
    bool to_gpu;
    uint64_t address;
    uint8_t *host;
    size_t size;
    uint64_t word;
};

struct event {
    int gpu;
    struct stream *stream;
    uint64_t position;
};

struct pin {
    struct list in_all;
    uint8_t *start;
    size_t size;
};

static struct list streams, pins;
static unsigned copy_count;

__attribute__((destructor)) static void check_for_leaks(void)
{
    REQUIRE(list_is_empty(&pins));
}

static void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    REQUIRE(memory);
    return memory;
}

unsigned fake_gpu_copies(void)
{
    LOCKED;
    return copy_count;
}

/* GPU and host addresses never overlap, so this serves for both. */
bool copies_touch(uint64_t address, size_t size)
{
    LIST_EACH (struct stream, stream, &streams, in_all)
        LIST_EACH (struct copy, copy, &stream->copies, in_stream)
            if (copy->address - address < size || (uintptr_t)copy->host - address < size)
                return true;
    return false;
}

static struct pin *find_pin(const uint8_t *start, size_t size)
{
    LIST_EACH (struct pin, pin, &pins, in_all)
        if (start >= pin->start && start + size <= pin->start + pin->size)
            return pin;
    return NULL;
}

int fake_host_pin(void *start, size_t size, unsigned flags)
{
    LOCKED;
    current_gpu();
    REQUIRE(flags == CUDA_HOST_PORTABLE && !find_pin(start, 1));
    struct pin *pin = zeroed(sizeof *pin);
    *pin = (struct pin){.start = start, .size = size};
    list_append(&pins, &pin->in_all);
    return CUDA_OK;
}

int fake_host_unpin(void *start)
{
    LOCKED;
    struct pin *pin = find_pin(start, 1);
    current_gpu();
    REQUIRE(pin && pin->start == start && !copies_touch((uintptr_t)start, pin->size));
    list_remove(&pin->in_all);
    free(pin);
    return CUDA_OK;
}

int fake_stream_create(void **handle, unsigned flags)
{
    LOCKED;
    REQUIRE(flags == CUDA_STREAM_NON_BLOCKING);
    struct stream *stream = *handle = zeroed(sizeof *stream);
    stream->gpu = current_gpu();
    list_append(&streams, &stream->in_all);
    return CUDA_OK;
}

int fake_event_create(void **handle, unsigned flags)
{
    REQUIRE(flags == CUDA_EVENT_NO_TIMING);
    struct event *event = *handle = zeroed(sizeof *event);
    event->gpu = current_gpu();
    return CUDA_OK;
}

int fake_event_destroy(void *event)
{
    REQUIRE(((struct event *)event)->gpu == current_gpu());
    free(event);
    return CUDA_OK;
}

int fake_event_record(void *handle, void *stream)
{
    LOCKED;
    struct event *event = handle;
    static struct stream default_stream;
    event->stream = stream ?: &default_stream;
    REQUIRE(!stream || event->stream->gpu == event->gpu);
    event->position = event->stream->started;
    return CUDA_OK;
}

static void finish_oldest(struct stream *stream)
{
    struct copy *copy = LIST_POP(&stream->copies, struct copy, in_stream);
    void *bytes = memory_resolve(copy->address, copy->size, stream->gpu);
    if (copy->host)
        memcpy(copy->to_gpu ? bytes : copy->host, copy->to_gpu ? copy->host : bytes, copy->size);
    else
        __atomic_store_n((uint64_t *)bytes, copy->word, __ATOMIC_RELEASE);
    stream->finished++;
    free(copy);
}

int fake_event_query(void *handle)
{
    LOCKED;
    const struct event *event = handle;
    struct stream *stream = event->stream;
    REQUIRE(stream);
    if (stream->finished < event->position && ++stream->polls % POLLS_PER_COPY == 0)
        finish_oldest(stream);
    return stream->finished < event->position ? CUDA_NOT_READY : CUDA_OK;
}

static int start_copy(struct stream *stream, bool to_gpu, uint64_t address, void *host, size_t size)
{
    LOCKED;
    /* The default stream waits for the device, and so may a copy with pageable memory. */
    REQUIRE(stream && stream->gpu == current_gpu() && (!host || find_pin(host, size)));
    memory_resolve(address, size, stream->gpu);
    struct copy *copy = zeroed(sizeof *copy);
    *copy = (struct copy){.to_gpu = to_gpu, .address = address, .host = host, .size = size};
    list_append(&stream->copies, &copy->in_stream);
    stream->started++;
    copy_count++;
    return CUDA_OK;
}

int fake_copy_to_gpu(uint64_t to, const void *from, size_t size, void *stream)
{
    REQUIRE(size >= PROMPT_COPY_BYTES || size == 1);
    return start_copy(stream, true, to, (void *)from, size);
}

int fake_copy_rows(const struct cuda_rows *rows, void *stream)
{
    REQUIRE(rows->from.memory_type == CUDA_MEMORY_HOST &&
            rows->to.memory_type == CUDA_MEMORY_DEVICE);
    /* Rows that touch on both sides are a plain copy. */
    REQUIRE(rows->width && rows->height > 1 && rows->from.pitch > rows->width &&
            rows->to.pitch >= rows->width);
    for (size_t row = 0; row < rows->height; row++)
        start_copy(stream, true, rows->to.device + row * rows->to.pitch,
                   (uint8_t *)rows->from.host + row * rows->from.pitch, rows->width);
    return CUDA_OK;
}

int fake_copy_from_gpu(void *to, uint64_t from, size_t size, void *stream)
{
    LOCKED;
    /* A job may wait as it sets up. */
    if (stream || !memory_is_own(from))
        return start_copy(stream, false, from, to, size);
    memcpy(to, memory_resolve(from, size, current_gpu()), size);
    return CUDA_OK;
}

int fake_write_word(void *handle, uint64_t to, uint64_t word, unsigned flags)
{
    LOCKED;
    struct stream *stream = handle;
    REQUIRE(to % sizeof word == 0 && !flags);
    start_copy(stream, true, to, NULL, sizeof word);
    CONTAINER_OF(stream->copies.previous, struct copy, in_stream)->word = word;
    return CUDA_OK;
}
