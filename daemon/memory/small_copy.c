#include "daemon/memory/small_copy.h"

#include <string.h>
#include <sys/mman.h>

enum {
    ROW_PITCH = SMALL_COPY_LIMIT,
    SLOT_BYTES = 2 * ROW_PITCH,
    ALL_BYTES = SMALL_COPY_SLOTS * SLOT_BYTES,
};

static int pin_slots(struct small_copies *copies, const struct cuda *cuda)
{
    void *slots = mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (slots == MAP_FAILED)
        return CUDA_OUT_OF_MEMORY;
    int result = cuda->host_pin(slots, ALL_BYTES, CUDA_HOST_PORTABLE);
    if (result == CUDA_OK)
        copies->slots = slots;
    else
        munmap(slots, ALL_BYTES);
    return result;
}

/* The halves lie apart on the host and meet on the GPU. LL's 16-byte lines are cut only between
 * their two flagged words. */
static int copy_halves(const struct cuda *cuda, uint64_t to, const uint8_t *from, size_t half,
                       uint8_t *rows, void *stream)
{
    memcpy(rows, from, half);
    memcpy(rows + ROW_PITCH, from + half, half);
    struct cuda_rows copy = {
        .from = {.memory_type = CUDA_MEMORY_HOST, .host = rows, .pitch = ROW_PITCH},
        .to = {.memory_type = CUDA_MEMORY_DEVICE, .device = to, .pitch = half},
        .width = half,
        .height = 2,
    };
    return cuda->copy_rows(&copy, stream);
}

int small_copy_start(struct small_copies *copies, const struct cuda *cuda, uint64_t to,
                     const uint8_t *from, size_t size, void *stream)
{
    uint64_t word;
    /* It may be a signal, of which a reader must not see half. */
    if (size == sizeof word && to % sizeof word == 0) {
        memcpy(&word, from, sizeof word);
        return cuda->write_word(stream, to, word, 0);
    }
    int result = copies->slots ? CUDA_OK : pin_slots(copies, cuda);
    if (result != CUDA_OK)
        return result;
    uint8_t *slot = copies->slots + (size_t)copies->next * SLOT_BYTES;
    /* One byte has no halves, and takes the slow way. */
    result = size == 1 ? cuda->copy_to_gpu(to, memcpy(slot, from, 1), 1, stream)
                       : copy_halves(cuda, to, from, size / 2, slot, stream);
    if (result == CUDA_OK && size > 1 && size % 2)
        result = copy_halves(cuda, to + size - 2, from + size - 2, 1, slot + size / 2, stream);
    if (result == CUDA_OK)
        copies->next = (copies->next + 1) % SMALL_COPY_SLOTS;
    return result;
}

void small_copies_free(struct small_copies *copies, const struct cuda *cuda)
{
    cuda->host_unpin(copies->slots);
    munmap(copies->slots, ALL_BYTES);
}
