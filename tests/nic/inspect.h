/* What a test may learn about a NIC's live objects. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    EMU_NAME_SIZE = 32,
    EMU_RECENT_REQUESTS = 64,
};

/* A send request as it was posted. */
struct emu_request {
    enum ibv_wr_opcode opcode;
    unsigned send_flags;
    uint32_t length, imm_data;
    /* Of the first piece; 0 if it is inline. */
    uint32_t lkey;
    uint64_t address;
    uint32_t rkey;
    uint64_t remote_address;
};

struct emu_qp {
    unsigned node;
    char nic[EMU_NAME_SIZE];
    pid_t pid;
    uint32_t qp_num;
    bool ece_set;
    /* Each attribute as last set, with the present qp_state and the granted cap. */
    struct ibv_qp_attr attr;
    uint64_t send_requests, doorbells;
    struct ibv_ece ece;
    /* Of its shared receive queue: the size, 0 if it has none, and the receives waiting there. */
    unsigned srq_size, srq_receives;
    /* The latest requests, oldest first; fewer if the send queue is shorter. */
    unsigned recent_count;
    struct emu_request recent[EMU_RECENT_REQUESTS];
};

enum emu_memory {
    EMU_HOST,
    EMU_DMABUF,
    EMU_PEERMEM,
    EMU_DATA_DIRECT,
};

struct emu_mr {
    unsigned node;
    char nic[EMU_NAME_SIZE];
    pid_t pid;
    enum emu_memory kind;
    /* The CUDA ordinal, or -1. */
    int gpu;
    unsigned access;
    uint32_t lkey, rkey;
    /* `offset` is into the dma-buf. */
    uint64_t iova, length, offset;
};
