/* Commands to the fabric's process. Each is answered with the same message, filled in. A socket
 * serves one caller at a time; once it has opened a device, it is that context. */
#pragma once

#include <stddef.h>

#include "common/cuda.h"
#include "tests/nic/inspect.h"

#define FABRIC_VARIABLE "EMULATED_NIC"
#define NODE_VARIABLE "EMULATED_NIC_NODE"
/* The name of a memfd that stands for a GPU's memory, before the GPU's ordinal. */
#define PLAIN_DMABUF_NAME "emulated-dmabuf-gpu"

enum {
    NICS_PER_NODE_MAX = 64,
    GID_SLOTS = 16,
    PKEY_SLOTS = 16,
    GPU_PARTS_MAX = 64,
    MESSAGE_FDS_MAX = GPU_PARTS_MAX + 1,
};

enum command {
    /* The firmware's. */
    OPEN_DEVICE,
    QUERY_DEVICE,
    QUERY_PORT,
    ALLOC_PD,
    DEALLOC_PD,
    REG_MR,
    REG_DMABUF_MR,
    DEREG_MR,
    CREATE_CQ,
    DESTROY_CQ,
    CREATE_SRQ,
    MODIFY_SRQ,
    QUERY_SRQ,
    DESTROY_SRQ,
    CREATE_QP,
    MODIFY_QP,
    QUERY_QP,
    DESTROY_QP,
    QUERY_ECE,
    SET_ECE,
    CREATE_AH,
    DESTROY_AH,
    FIRMWARE_COMMANDS,

    /* A context's others. */
    READ_TABLES = FIRMWARE_COMMANDS,
    READ_DATA_DIRECT,
    CLOSE_DEVICE,
    NOTE_VIOLATION,
    NOTE_LOST_RECEIVES,
    CONTEXT_COMMANDS,

    /* These need no context. A long answer comes in a file. */
    LIST_DEVICES = CONTEXT_COMMANDS,
    EXPORT_GPU_MEMORY,
    APPLY_SETTINGS,
    REPORT_COUNTERS,
    REPORT_QPS,
    REPORT_MRS,
    TAKE_VIOLATIONS,
    QUIT,
};

struct gid_slot {
    union ibv_gid gid;
    enum ibv_gid_type type;
    bool used;
};

struct device_entry {
    char name[EMU_NAME_SIZE];
    unsigned index;
    /* The PCI device id of an EFA, or 0. */
    uint32_t efa_part;
    uint64_t guid;
};

/* A range of GPU memory, as another process can import it: one legacy allocation, or cuMem
 * allocations side by side. Their descriptors follow the dma-buf's own. */
struct gpu_range {
    uint8_t uuid[CUDA_UUID_SIZE];
    /* `lead` is from the start of the first allocation. */
    uint64_t lead, length;
    bool legacy;
    struct cuda_ipc_handle legacy_handle;
    unsigned part_count;
    uint64_t part_sizes[GPU_PARTS_MAX];
};

struct message {
    enum command command;
    /* In the answer: an errno, and how long the caller is to wait before it learns that. */
    int error;
    uint64_t wait_ns;
    char thread[16];
    uint32_t handle;
    union {
        struct {
            unsigned node;
            char nic[EMU_NAME_SIZE];
        } open;
        struct ibv_device_attr device;
        struct {
            unsigned number, gbps;
            struct ibv_port_attr attr;
            struct gid_slot gids[GID_SLOTS];
            uint16_t pkeys[PKEY_SLOTS];
            char interface[16];
        } port;
        struct {
            uint32_t pd, lkey, rkey;
            enum emu_memory kind;
            unsigned access;
            /* `start` is an address in the caller, or an offset into the dma-buf. */
            uint64_t start, length, iova;
            /* The kernel could not have pinned it, and it is no GPU's. */
            bool unreachable;
        } mr;
        int cq_size;
        struct {
            uint32_t pd;
            int mask;
            struct ibv_srq_attr attr;
        } srq;
        struct {
            uint32_t pd, send_cq, recv_cq, srq;
            uint64_t owner;
            bool signal_all;
            /* EFA's kind; whether its incoming writes take no receive; and its number. */
            bool srd, unsolicited;
            uint32_t number;
            int mask;
            struct ibv_qp_attr attr;
        } qp;
        struct {
            uint32_t pd, number;
            union ibv_gid gid;
        } ah;
        struct ibv_ece ece;
        unsigned count;
        struct gpu_range gpu;
        struct {
            char target[64], text[1024];
        };
    };
};

struct fds {
    unsigned count;
    int fds[MESSAGE_FDS_MAX];
};

/* Closes those that have not been replaced with -1. */
void fds_close(struct fds *fds);
/* `fds` may be NULL. The sender keeps its descriptors, and the receiver owns the copies. */
bool message_send(int socket, const struct message *message, const struct fds *fds);
bool message_receive(int socket, struct message *message, struct fds *fds);

/* A socket bound or connected to the fabric in this directory, or -1. */
int message_socket(const char *directory, bool listening);
/* These return the answer's error, or EIO if there is no fabric. */
int message_call(int socket, struct message *message, const struct fds *given, struct fds *taken);
/* Calls the environment's fabric. `answer` may be NULL; else it gets the long answer and a closing
 * zero, which the caller frees. */
int message_ask(struct message *message, const struct fds *given, void **answer, size_t *size);
