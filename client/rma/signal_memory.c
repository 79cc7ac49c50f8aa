#include "client/rma/signal_memory.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cuda.h"

static bool check(int result, const char *doing, struct error *error)
{
    return result == CUDA_OK ||
           failed(error, ERROR_GPU, "cannot %s, to move NCCL's signal words to host memory: %s",
                  doing, cuda_error_name(result));
}

/* On the default stream, where NCCL has cleared them. */
static int read_words(const struct cuda *cuda, void *to, const struct memory *memory)
{
    void *event;
    int result = cuda->event_create(&event, CUDA_EVENT_NO_TIMING);
    if (result != CUDA_OK)
        return result;
    result = cuda->copy_from_gpu(to, (uintptr_t)memory->address, memory->size, NULL)
                 ?: cuda->event_record(event, NULL);
    while (result == CUDA_OK && cuda->event_query(event) == CUDA_NOT_READY)
        sched_yield();
    result = result ?: cuda->event_query(event);
    cuda->event_destroy(event);
    return result;
}

/* NCCL frees whatever it finds mapped, so the new memory takes over NCCL's one reference. */
static bool replace(const struct cuda *cuda, uint64_t old, uint64_t address, size_t size,
                    struct error *error)
{
    int gpu, node;
    uint64_t new;
    if (!check(cuda->pointer_attribute(&gpu, CUDA_POINTER_DEVICE, address)
                   ?: cuda->device_attribute(&node, CUDA_DEVICE_HOST_NUMA_NODE, gpu),
               "find their GPU", error))
        return false;
    node = node < 0 ? 0 : node;
    struct cuda_allocation kind = {
        .type = CUDA_ALLOCATION_PINNED, .location_type = CUDA_LOCATION_HOST_NUMA, .device = node};
    struct cuda_access access[] = {{CUDA_LOCATION_DEVICE, gpu, CUDA_ACCESS_READ_WRITE},
                                   {CUDA_LOCATION_HOST_NUMA, node, CUDA_ACCESS_READ_WRITE}};
    if (!check(cuda->vmm_create(&new, size, &kind, 0), "allocate", error))
        return false;
    int result = cuda->vmm_unmap(address, size);
    if (result == CUDA_OK && (result = cuda->vmm_map(address, size, 0, new, 0)) != CUDA_OK &&
        cuda->vmm_map(address, size, 0, old, 0) == CUDA_OK)
        cuda->vmm_allow(address, size, access, 1);
    cuda->vmm_release(result == CUDA_OK ? old : new);
    return check(result ?: cuda->vmm_allow(address, size, access, 2), "map", error);
}

static bool move(const struct cuda *cuda, uint64_t handle, struct memory *memory,
                 struct error *error)
{
    uint64_t base, address = (uintptr_t)memory->address;
    size_t size;
    if (!check(cuda->address_range(&base, &size, address), "find their allocation", error))
        return false;
    if (base != address || size < memory->size)
        return failed(error, ERROR_GPU,
                      "this NCCL's signal words do not begin an allocation of their own, so Ferry "
                      "cannot reach them; use a NIC that takes dma-bufs, or set FERRY_ONE_SIDED=0");
    void *words = malloc(memory->size);
    bool moved = (words || out_of_memory(error)) &&
                 check(read_words(cuda, words, memory), "read them", error) &&
                 replace(cuda, handle, address, size, error);
    if (moved) {
        memcpy(memory->address, words, memory->size);
        *memory = (struct memory){memory->address, memory->size, .dmabuf_fd = -1};
    }
    free(words);
    return moved;
}

bool signal_memory_make_reachable(struct memory *memory, struct error *error)
{
    const char *missing;
    const struct cuda *cuda = cuda_load(&missing);
    uint64_t handle;
    int fd, mode = CUDA_CAPTURE_RELAXED;
    /* Registering says what is wrong with anything else. */
    if (!cuda || cuda->vmm_retain(&handle, memory->address) != CUDA_OK)
        return true;
    cuda->capture_mode_swap(&mode);
    bool is_shareable = cuda->vmm_export(&fd, handle, CUDA_HANDLE_POSIX_FD, 0) == CUDA_OK;
    if (is_shareable)
        close(fd);
    bool is_reachable = is_shareable || move(cuda, handle, memory, error);
    cuda->vmm_release(handle);
    cuda->capture_mode_swap(&mode);
    return is_reachable;
}
