/* The far end of a request. It runs on the requester's engine. */
#pragma once

#include "tests/nic/fabric/model.h"

/* A part of a request: up to STEP_BYTES of it, or all of a hollow one. */
struct burst {
    const struct qp *from;
    const struct work_request *request;
    /* `done` is how much came before; `offset` is where this belongs. */
    uint64_t done, offset, size;
    /* NULL if it is hollow. A read's answer is put here. */
    uint8_t *bytes;
};

enum answer {
    ANSWER_NONE,
    ANSWER_TAKEN,
    /* An old PSN: the whole request is acknowledged and ignored. */
    ANSWER_DUPLICATE,
    ANSWER_NOT_READY,
    ANSWER_INVALID,
    ANSWER_NO_ACCESS,
    ANSWER_FAILED,
};

enum answer respond(struct qp *qp, const struct burst *burst);

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static inline uint32_t psn_after(uint32_t psn, const struct qp *from, uint64_t length)
{
    return (psn + (length ? (length - 1) / mtu_bytes(from->attr.path_mtu) : 0) + 1) & SEQUENCE_MASK;
}
