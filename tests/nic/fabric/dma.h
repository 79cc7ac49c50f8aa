/* A NIC's reads and writes of registered memory. Any thread. */
#pragma once

#include "tests/nic/fabric/gpu.h"
#include "tests/nic/fabric/model.h"

enum {
    SHUFFLE_BLOCK = 128
};

enum dma {
    DMA_DONE,
    /* A wrong key, domain, range or access right. */
    DMA_REFUSED,
    /* The process that registered it has ended. */
    DMA_ORPHANED,
};

/* Memory as a work request names it. */
struct span {
    const struct qp *qp;
    const struct object *pd;
    bool remote;
    const struct ibv_sge *pieces;
    unsigned piece_count;
};

/* Checks every piece for `access`, which is a set of ibv_access_flags. */
bool dma_allows(const struct span *span, unsigned access);
/* At most STEP_BYTES, from `offset` within a span that has just been checked. */
enum dma dma_read(const struct span *span, uint64_t offset, uint8_t *bytes, size_t size);
enum dma dma_write(const struct span *span, uint64_t offset, const uint8_t *bytes, size_t size);
/* Lands the writes to GPUs that are due by `until`. Returns when the next is due. */
uint64_t dma_land(struct nic *nic, uint64_t until);
