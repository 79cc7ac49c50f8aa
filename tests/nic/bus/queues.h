/* The memory that a program shares with its NIC. The NIC makes it. Each side has one writer at a
 * time, and writes only the fields on its own cache line. */
#pragma once

#include <infiniband/verbs.h>
#include <linux/futex.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PIECES_MAX = 30,
    DOORBELL_SLOTS = 4096,
};

struct work_request {
    uint64_t id, remote_address, length;
    uint32_t opcode, flags, immediate, rkey, piece_count;
    /* On EFA, each request says where it goes. */
    uint32_t handle_number, remote_qp, remote_qkey;
    /* The NIC's: when it first saw a hollow write. */
    uint64_t seen_at;
    /* Or the inline data. */
    struct ibv_sge pieces[];
};

/* A send queue, a receive queue or a shared receive queue. */
struct work_queue {
    uint32_t size, stride;
    /* The NIC's: a send queue shows its queue pair's ibv_qp_state here. */
    atomic_uint state;

    alignas(64) _Atomic uint64_t posted;
    _Atomic uint64_t doorbells;
    /* Set by the program while the queue pair's handle is among the doorbells. */
    atomic_bool rung;

    alignas(64) uint8_t requests[];
};

static inline struct work_request *work_at(struct work_queue *queue, uint64_t position)
{
    return (struct work_request *)(queue->requests + position % queue->size * queue->stride);
}

static inline size_t work_queue_bytes(uint32_t size, uint32_t stride)
{
    return sizeof(struct work_queue) + (size_t)size * stride;
}

struct completion {
    alignas(64) struct ibv_wc wc;
    /* The program's queue pair; on EFA, 0 once that has been destroyed. */
    uint64_t owner;
    /* For a send, how many of the queue's requests are over; 0 for a receive. */
    uint64_t retires;
    /* On EFA, the sender's address. */
    union ibv_gid sender;
};

enum arming {
    ARMED_FOR_SOLICITED = 1,
    ARMED_FOR_ALL = 2,
};

struct completion_queue {
    uint32_t size;
    alignas(64) _Atomic uint64_t produced;
    alignas(64) _Atomic uint64_t consumed;
    alignas(64) atomic_uint armed;
    struct completion entries[];
};

static inline size_t completion_queue_bytes(uint32_t size)
{
    return sizeof(struct completion_queue) + size * sizeof(struct completion);
}

/* One for each context. Any thread claims a slot, and puts a queue pair's handle in it. */
struct doorbells {
    atomic_uint slots[DOORBELL_SLOTS];
    atomic_uint claimed;
    /* The NIC's. The calling thread waits this out, so that other threads' commands go on. */
    _Atomic uint64_t command_delay_ns;
};

/* A futex that is 1 while the NIC's thread sleeps. It sets that before its last look for work. */
struct alarm {
    atomic_uint asleep;
};

static inline void alarm_ring(struct alarm *alarm)
{
    if (alarm->asleep && atomic_exchange(&alarm->asleep, 0))
        syscall(SYS_futex, &alarm->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* What the pipes of asynchronous events and of completion channels carry. */
struct event_record {
    uint32_t type;
    /* An object's handle, or a port's number. */
    uint32_t subject;
};
