/* Copies to and from a GPU. Each thread has a stream and pinned memory for each GPU, for good. */
#include <string.h>
#include <sys/mman.h>

#include "daemon/memory/small_copy.h"
#include "tests/nic/fabric/gpu.h"

enum {
    LINE = 128,
    FLAG = 8,
};

struct copier {
    const struct cuda *cuda;
    void *stream, *event;
    uint8_t *pinned;
    struct small_copies small;
};

static _Thread_local struct copier copiers[GPUS_MAX];

static struct copier *copier_for(const struct gpu *gpu)
{
    struct copier *copier = &copiers[gpu->ordinal];
    const struct cuda *cuda = gpu_use(gpu);
    if (copier->cuda)
        return copier;
    copier->pinned =
        mmap(NULL, STEP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!gpu_went_well(cuda->host_pin(copier->pinned, STEP_BYTES, CUDA_HOST_PORTABLE), "pin") ||
        !gpu_went_well(cuda->stream_create(&copier->stream, CUDA_STREAM_NON_BLOCKING)
                           ?: cuda->event_create(&copier->event, CUDA_EVENT_NO_TIMING),
                       "make a stream"))
        return NULL;
    copier->cuda = cuda;
    return copier;
}

static bool finish(const struct copier *copier, int result, const char *doing)
{
    if (result == CUDA_OK)
        result = copier->cuda->event_record(copier->event, copier->stream);
    if (result == CUDA_OK)
        while ((result = copier->cuda->event_query(copier->event)) == CUDA_NOT_READY)
            continue;
    return gpu_went_well(result, doing);
}

static int start_plain(struct copier *copier, uint64_t to, const uint8_t *from, size_t size)
{
    if (size < SMALL_COPY_LIMIT)
        return small_copy_start(&copier->small, copier->cuda, to, from, size, copier->stream);
    return copier->cuda->copy_to_gpu(to, memcpy(copier->pinned, from, size), size, copier->stream);
}

/* The same bytes of each line. */
static int start_columns(struct copier *copier, uint64_t to, size_t first, size_t width,
                         size_t lines)
{
    if (lines == 1)
        return start_plain(copier, to + first, copier->pinned + first, width);
    struct cuda_rows rows = {
        .from = {.memory_type = CUDA_MEMORY_HOST, .host = copier->pinned + first, .pitch = LINE},
        .to = {.memory_type = CUDA_MEMORY_DEVICE, .device = to + first, .pitch = LINE},
        .width = width,
        .height = lines,
    };
    return copier->cuda->copy_rows(&rows, copier->stream);
}

bool gpu_write(const struct gpu_memory *memory, uint64_t offset, const void *bytes, size_t size,
               bool by_lines)
{
    struct copier *copier = copier_for(memory->gpu);
    uint64_t to = memory->address + offset;
    if (!copier)
        return false;
    if (!by_lines || (to | size) % LINE)
        return finish(copier, start_plain(copier, to, bytes, size), "copy to the GPU");
    memcpy(copier->pinned, bytes, size);
    return finish(copier,
                  start_columns(copier, to, 0, LINE - FLAG, size / LINE)
                      ?: start_columns(copier, to, LINE - FLAG, FLAG, size / LINE),
                  "copy lines to the GPU");
}

bool gpu_read(const struct gpu_memory *memory, uint64_t offset, void *bytes, size_t size)
{
    struct copier *copier = copier_for(memory->gpu);
    if (!copier || !finish(copier,
                           copier->cuda->copy_from_gpu(copier->pinned, memory->address + offset,
                                                       size, copier->stream),
                           "copy from the GPU"))
        return false;
    memcpy(bytes, copier->pinned, size);
    return true;
}
