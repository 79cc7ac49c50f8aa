/* Host memory is reached through the process's address space, which ends when the process does.
 * Pages that it has unmapped would stay pinned for a real NIC, so touching them is no error. */
#include "tests/nic/fabric/dma.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/dmabuf.h"
#include "tests/nic/fabric/engine.h"

enum {
    ORDERED_BYTES = 512,
    WORD = 8,
    BLOCKS_AT_ONCE = 1024,
};

struct held_write {
    struct list in_nic;
    const struct mr *mr;
    uint64_t at, due;
    size_t size;
    uint8_t bytes[];
};

static struct mr *region_of(const struct span *span, const struct ibv_sge *piece)
{
    struct mr *mr = nic_find(nic_of(span->qp), KIND_MR, piece->lkey >> 8);
    return mr && mr_key(mr, span->remote) == piece->lkey && mr->pd == span->pd ? mr : NULL;
}

bool dma_allows(const struct span *span, unsigned access)
{
    for (const struct ibv_sge *piece = span->pieces; piece < span->pieces + span->piece_count;
         piece++) {
        const struct mr *mr = region_of(span, piece);
        if (!mr || (mr->access & access) != access || piece->length > mr->length ||
            piece->addr - mr->iova > mr->length - piece->length) {
            count(nic_of(span->qp), ACCESS_ERRORS, 1);
            return false;
        }
    }
    return true;
}

static enum dma outcome(const struct mr *mr, ssize_t result)
{
    if (result >= 0 || errno == EFAULT)
        return DMA_DONE;
    if (errno == ESRCH)
        return DMA_ORPHANED;
    return violation(mr->object.context, DMA_REFUSED, "the NIC cannot reach this process: %s",
                     strerror(errno));
}

static enum dma read_host(const struct mr *mr, uint64_t at, uint8_t *bytes, size_t size)
{
    ssize_t result = process_vm_readv(mr->object.context->pid, &(struct iovec){bytes, size}, 1,
                                      &(struct iovec){(void *)at, size}, 1, 0);
    memset(bytes + MAX(result, 0), 0, size - MAX(result, 0));
    return outcome(mr, result);
}

static bool is_orphaned(const struct mr *mr)
{
    uint8_t byte;
    return read_host(mr, 0, &byte, 1) == DMA_ORPHANED;
}

/* The kernel copies one source after another. */
static enum dma write_in_order(const struct mr *mr, uint64_t at, const uint8_t *bytes, size_t size)
{
    struct iovec words[ORDERED_BYTES / WORD + 1];
    unsigned total = 0;
    size_t unit = size <= ORDERED_BYTES ? WORD : 0;
    for (size_t done = 0; done < size; done += words[total++].iov_len)
        words[total] = (struct iovec){(void *)(bytes + done),
                                      unit ? MIN(unit - (at + done) % unit, size - done) : size};
    return outcome(mr, process_vm_writev(mr->object.context->pid, words, total,
                                         &(struct iovec){(void *)at, size}, 1, 0));
}

static enum dma write_shuffled(const struct mr *mr, uint64_t at, const uint8_t *bytes, size_t size)
{
    struct iovec from[BLOCKS_AT_ONCE], to[BLOCKS_AT_ONCE];
    enum dma result = DMA_DONE;
    while (size && result == DMA_DONE) {
        unsigned total = 0;
        for (; size && total < BLOCKS_AT_ONCE; total++) {
            size_t length = MIN(size, (at + size - 1) % SHUFFLE_BLOCK + 1);
            unsigned other = random() % (total + 1);
            size -= length;
            if (other != total)
                from[total] = from[other], to[total] = to[other];
            from[other] = (struct iovec){(void *)(bytes + size), length};
            to[other] = (struct iovec){(void *)(at + size), length};
        }
        result = outcome(mr, process_vm_writev(mr->object.context->pid, from, total, to, total, 0));
    }
    return result;
}

static enum dma write_gpu(const struct mr *mr, uint64_t at, const uint8_t *bytes, size_t size)
{
    if (mr->dmabuf->plain)
        memcpy(mr->dmabuf->plain + at, bytes, size);
    else if (!gpu_write(mr->dmabuf->memory, at, bytes, size,
                        mr->object.context->nic->set.gpu_lines))
        return DMA_REFUSED;
    return DMA_DONE;
}

uint64_t dma_land(struct nic *nic, uint64_t until)
{
    uint64_t next = NEVER;
    if (!nic->holds_writes)
        return next;
    pthread_mutex_lock(&nic->held_lock);
    LIST_EACH (struct held_write, write, &nic->held_writes, in_nic) {
        if (write->due > until) {
            next = write->due;
            break;
        }
        write_gpu(write->mr, write->at, write->bytes, write->size);
        list_remove(&write->in_nic);
        free(write);
    }
    nic->holds_writes = !list_is_empty(&nic->held_writes);
    pthread_mutex_unlock(&nic->held_lock);
    return next;
}

static void hold(struct nic *nic, const struct mr *mr, uint64_t at, const uint8_t *bytes,
                 size_t size)
{
    struct held_write *write = alloc_zeroed(1, sizeof *write + size);
    *write = (struct held_write){
        .mr = mr, .at = at, .due = time_after(clock_now(), nic->set.gpu_lag), .size = size};
    memcpy(write->bytes, bytes, size);
    pthread_mutex_lock(&nic->held_lock);
    list_append(&nic->held_writes, &write->in_nic);
    nic->holds_writes = true;
    pthread_mutex_unlock(&nic->held_lock);
    engine_wake(nic->engine);
}

static enum dma write_region(const struct mr *mr, uint64_t at, uint8_t *bytes, size_t size)
{
    struct nic *nic = mr->object.context->nic;
    if (!mr->dmabuf)
        return (nic->set.shuffle ? write_shuffled : write_in_order)(mr, at, bytes, size);
    if (is_orphaned(mr))
        return DMA_ORPHANED;
    count(nic, GPU_BYTES, size);
    if (!nic->set.gpu_lag && !nic->holds_writes)
        return write_gpu(mr, at, bytes, size);
    hold(nic, mr, at, bytes, size);
    return DMA_DONE;
}

static enum dma read_region(const struct mr *mr, uint64_t at, uint8_t *bytes, size_t size)
{
    struct nic *nic = mr->object.context->nic;
    if (!mr->dmabuf)
        return read_host(mr, at, bytes, size);
    if (is_orphaned(mr))
        return DMA_ORPHANED;
    count(nic, GPU_BYTES, size);
    /* On PCIe, a read pushes the earlier writes ahead of it. */
    dma_land(nic, NEVER);
    if (mr->dmabuf->plain)
        memcpy(bytes, mr->dmabuf->plain + at, size);
    else if (!gpu_read(mr->dmabuf->memory, at, bytes, size))
        return DMA_REFUSED;
    return DMA_DONE;
}

static enum dma each_piece(const struct span *span, uint64_t offset, uint8_t *bytes, size_t size,
                           __typeof__(read_region) *move)
{
    enum dma result = DMA_DONE;
    for (const struct ibv_sge *piece = span->pieces; size && result == DMA_DONE; piece++) {
        if (offset >= piece->length) {
            offset -= piece->length;
            continue;
        }
        const struct mr *mr = region_of(span, piece);
        size_t part = MIN(size, piece->length - offset);
        result = move(mr, mr->start + (piece->addr - mr->iova) + offset, bytes, part);
        bytes += part;
        size -= part;
        offset = 0;
    }
    return result;
}

enum dma dma_read(const struct span *span, uint64_t offset, uint8_t *bytes, size_t size)
{
    return each_piece(span, offset, bytes, size, read_region);
}

enum dma dma_write(const struct span *span, uint64_t offset, const uint8_t *bytes, size_t size)
{
    return each_piece(span, offset, (uint8_t *)bytes, size, write_region);
}
