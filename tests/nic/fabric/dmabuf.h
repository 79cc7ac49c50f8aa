/* The files that stand for dma-bufs. The command thread owns them; an engine reads those that its
 * regions use. */
#pragma once

#include "common/list.h"
#include "tests/nic/fabric/gpu.h"

struct dmabuf {
    int ordinal;
    uint64_t size;
    /* While it is used: the import, or the mapping of a file from emu_dmabuf. */
    struct gpu_memory *memory;
    uint8_t *plain;

    struct gpu_range range;
    struct fds parts;
    /* A description of our own, which sees the exporter's lock. */
    int watch;
    uint64_t inode;
    unsigned users;
    struct list in_unused;
};

/* Takes the descriptors of an EXPORT_GPU_MEMORY. Returns an errno. */
int dmabuf_add(const struct gpu_range *range, struct fds *fds);
/* NULL if the file is no dma-buf. It lasts until the next sweep, unless it is used. */
struct dmabuf *dmabuf_find(int fd);
bool dmabuf_use(struct dmabuf *dmabuf);
void dmabuf_leave(struct dmabuf *dmabuf);
/* Lets go of what is no longer needed. True if it should be called again before long. */
bool dmabuf_sweep(void);
