#include "tests/integration/gpu_scene.h"

#include <stdio.h>
#include <unistd.h>

struct ferryd *with_fake_gpus(struct ferryd *ferryd)
{
    static char path[4096];
    const char *others = getenv("LD_LIBRARY_PATH");
    snprintf(path, sizeof path, "LD_LIBRARY_PATH=" BUILD_ROOT "/tests/integration/fake_cuda%s%s",
             others ? ":" : "", others ? others : "");
    ferryd->environment[0] = path;
    ferryd->environment[1] = "FAKE_CUDA_REVERSED=1";
    return ferryd;
}

static _Thread_local bool has_chosen;

void gpu_choose(int ordinal)
{
    has_chosen = true;
    void *context = NULL;
    CHECK(!fake_init(0) && !fake_context_retain(&context, ordinal) && !fake_context_set(context));
}

struct buffer gpu_buffer(enum fake_memory kind, size_t size, unsigned parts)
{
    if (!has_chosen)
        gpu_choose(0);
    size_t page = (size_t)getpagesize(), pages = (size + parts * page - 1) / (parts * page);
    uint64_t address = fake_gpu_allocate(kind, pages * page, parts);
    return (struct buffer){
        (uint8_t *)address, fake_gpu_bytes(address), size, &legacy_memory, NULL, NULL};
}

static void allocate(struct buffer *buffer)
{
    *buffer = buffer->kind == &vmm_memory ? gpu_buffer(FAKE_VMM, buffer->size, 3)
                                          : gpu_buffer(FAKE_LEGACY, buffer->size, 1);
}

static void release(struct buffer *buffer)
{
    fake_gpu_free((uintptr_t)buffer->address);
}

const struct memory_kind legacy_memory = {NET_POINTER_CUDA, allocate, release};
const struct memory_kind vmm_memory = {NET_POINTER_CUDA, allocate, release};
