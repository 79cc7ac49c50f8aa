/* The fabric: every node's NICs, and what programs have made on them.
 *
 * The command thread makes, changes and frees all of this, with the engines paused. An engine's
 * thread owns the sending half of its NICs' queue pairs. What it touches on another NIC is atomic,
 * or has a lock, taken in this order: a responder's, held writes, receives, a completion queue's.
 */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/list.h"
#include "daemon/base/map.h"
#include "tests/nic/bus/efa.h"
#include "tests/nic/bus/message.h"
#include "tests/nic/bus/queues.h"

enum {
    PORTS_MAX = 4,
    PCI_PATH_SIZE = 512,
    PREFETCH_MAX = 64,
    RD_ATOMIC_MAX = 16,
    MESSAGE_BYTES_MAX = 1 << 30,
    SEQUENCE_MASK = 0xffffff,
};

enum counter {
    SEND_REQUESTS,
    DOORBELLS,
    RECEIVES_POSTED,
    COMPLETIONS,
    SENDS,
    WRITES,
    WRITES_WITH_IMMEDIATE,
    READS,
    SEND_BYTES,
    WRITE_BYTES,
    WRITE_WITH_IMMEDIATE_BYTES,
    GPU_BYTES,
    RNR_WAITS,
    TIMEOUTS,
    RETRIES_EXCEEDED,
    ACCESS_ERRORS,
    LOST_RECEIVES,
    VIOLATIONS,
    COUNTERS,
};

enum kind {
    KIND_QP,
    KIND_MR,
    KIND_SRQ,
    KIND_CQ,
    KIND_AH,
    KIND_PD,
    KINDS,
};

enum peermem {
    PEERMEM_OFF,
    PEERMEM_ON,
    PEERMEM_LEGACY,
};

struct port {
    struct nic *nic;
    /* `place` counts the node's ports from 1. */
    unsigned number, place;
    char interface[16];
    /* The numbers are all of one type, for the table of settings. */
    uint64_t state, gbps, mtu, network, subnet, lid, flid, grh_required;
    uint64_t lose_until, lose_incoming_until, hold_until;
    struct gid_slot gids[GID_SLOTS];
    uint16_t pkeys[PKEY_SLOTS];
};

struct nic_settings {
    uint64_t present, command_delay, arp_wait, ece, ece_vendor, latency, shuffle, flush_delay;
    uint64_t stray, give_up, repeat;
    uint64_t max_qp, max_pd, max_mr, max_cqe, max_qp_wr, max_srq_wr, max_inline;
    uint64_t srq_prefetch, dmabuf, peermem, refused_gpus, gpu_lag, gpu_lines, hollow, hollow_rate;
    int errors[FIRMWARE_COMMANDS], rtr_error;
    /* The countdown is the engine's. */
    unsigned requests_until_failure;
    enum ibv_wc_status failure;
};

struct nic {
    unsigned node, index;
    char name[EMU_NAME_SIZE];
    bool roce;
    /* The PCI device id of an EFA, or 0. */
    uint32_t efa_part;
    uint64_t guid, card_guid;
    /* Below /sys. The last may be empty. */
    char pci_path[PCI_PATH_SIZE], data_direct_path[PCI_PATH_SIZE];
    unsigned port_count;
    struct port ports[PORTS_MAX];
    struct nic_settings set;

    struct engine *engine;
    struct list contexts;
    struct map objects;
    uint32_t last_handle;
    unsigned alive[KINDS];
    /* The first three lack what the live queues have counted. */
    _Atomic uint64_t counters[COUNTERS];
    struct list callers;
    uint64_t wire_free_at;
    /* EFA: queue pairs by 1 + their number; and for each NIC, whether it has ever answered. */
    struct map srd_qps;
    bool *has_answered;

    pthread_mutex_t held_lock;
    struct list held_writes, strays;
    atomic_bool holds_writes, has_strays;
};

/* A thread's name, and its firmware commands. */
struct caller {
    struct list in_nic;
    char thread[16];
    uint64_t commands[FIRMWARE_COMMANDS];
};

/* One for each connection; `nic` is NULL unless it has opened a device. */
struct context {
    struct list in_nic;
    struct nic *nic;
    pid_t pid;
    int socket, event_pipe;
    bool dead;
    struct doorbells *doorbells;
    unsigned next_doorbell;
    struct list objects[KINDS];
};

/* The start of each of the following. */
struct object {
    struct list in_context;
    enum kind kind;
    struct context *context;
    uint32_t handle;
    unsigned users;
};

struct pd {
    struct object object;
    /* For each NIC of the fabric, the address handles that lead there. */
    unsigned handles[];
};

struct ah {
    struct object object;
    struct pd *pd;
    unsigned nic;
};

struct mr {
    struct object object;
    struct object *pd;
    enum emu_memory kind;
    unsigned access;
    uint64_t start, length, iova;
    /* NULL for host memory. */
    struct dmabuf *dmabuf;
};

struct cq {
    struct object object;
    pthread_mutex_t lock;
    struct completion_queue *shared;
    int channel;
    atomic_bool broken;
};

struct receives {
    pthread_mutex_t lock;
    struct work_queue *shared;
    uint64_t taken;
};

struct srq {
    struct object object;
    struct object *pd;
    struct receives receives;
    /* The lock of the receives guards the limit. */
    struct ibv_srq_attr attr;
    bool broken;
};

struct receive {
    uint64_t id, length;
    unsigned piece_count;
    struct ibv_sge pieces[PIECES_MAX];
};

struct requester {
    /* Positions in the send queue. `offset` is within the request at `sent`. */
    uint64_t acknowledged, sent, seen, delayed, strayed, offset;
    uint32_t psn;
    uint64_t not_before, timer, held_until;
    unsigned timeouts, rnr_retries;
    /* Until the timer expires, nothing more is sent, or nothing is acknowledged. */
    bool request_lost, answer_lost;
    bool begun;
    /* Where packets go, as of `routed`; NULL if nowhere. */
    uint64_t routed;
    struct qp *peer;
    bool answers_return;
};

struct responder {
    pthread_mutex_t lock;
    uint32_t psn;
    bool has_received, has_receive;
    struct receive receive;
};

struct qp {
    struct object object;
    struct object *pd;
    struct cq *send_cq, *recv_cq;
    struct srq *srq;
    struct work_queue *sends;
    struct receives receives;
    uint64_t owner;
    bool signal_all, ece_set;
    struct ibv_ece ece;
    /* The state is in `sends`. */
    struct ibv_qp_attr attr;
    struct port *port;
    struct gid_slot source;

    /* EFA's kind has `flights` in the place of a requester's state, and no connection. */
    bool srd, unsolicited;
    uint32_t number;
    struct list flights;

    struct list in_engine;
    struct requester requester;
    struct responder responder;
    /* In the error state: when the receives are due, and the shared ones that it holds. */
    bool flushing, flushed;
    uint64_t flush_at;
    unsigned prefetched;
    uint64_t prefetched_ids[PREFETCH_MAX];
};

struct pci_function {
    char path[PCI_PATH_SIZE], physfn[PCI_PATH_SIZE];
    unsigned class, vendor, device;
    int socket;
    const char *driver;
};

struct fabric {
    char directory[64];
    unsigned node_count, nics_per_node, socket_count, function_count;
    struct nic *nics;
    /* The same on every node. */
    struct pci_function *functions;
    bool real_sysfs;
    /* For DMI; they may be NULL. */
    const char *vendor, *product;
    /* Rises with every change that could alter a route. */
    uint64_t generation;
};

extern struct fabric fabric;

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare `each`. */
#define EACH_NIC(each)                   \
    for (struct nic *each = fabric.nics; \
         each < fabric.nics + (size_t)fabric.node_count * fabric.nics_per_node; each++)
#define EACH_PORT(each, nic) \
    for (struct port *each = (nic)->ports; each < (nic)->ports + (nic)->port_count; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void count(struct nic *nic, enum counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&nic->counters[counter], amount, memory_order_relaxed);
}

static inline struct nic *nic_of(const struct qp *qp)
{
    return qp->object.context->nic;
}

/* An address handle's number is that of the NIC that it leads to. */
static inline unsigned nic_number(const struct nic *nic)
{
    return (unsigned)(nic - fabric.nics);
}

static inline unsigned nic_total(void)
{
    return fabric.node_count * fabric.nics_per_node;
}

static inline void *nic_find(const struct nic *nic, enum kind kind, uint32_t handle)
{
    struct object *object = handle ? map_get(&nic->objects, handle) : NULL;
    return object && object->kind == kind ? object : NULL;
}

/* The two differ, as with some drivers, so that a mix-up is found. */
static inline uint32_t mr_key(const struct mr *mr, bool remote)
{
    return mr->object.handle << 8 | (remote ? 0x22 : 0x11);
}

static inline uint64_t time_after(uint64_t now, uint64_t span)
{
    return span > NEVER - now ? NEVER : now + span;
}

extern const char *const command_names[FIRMWARE_COMMANDS];

/* Any thread. */
void raise_event(const struct context *context, enum ibv_event_type type, uint32_t subject);
void raise_everywhere(const struct nic *nic, enum ibv_event_type type, uint32_t subject);
/* Returns `error`. */
__attribute__((format(printf, 3, 4))) int violation(const struct context *context, int error,
                                                    const char *format, ...);
/* The lines since the last call; the caller frees them. */
char *take_violations(void);
/* Whether a pattern such as "0/mlx5_*:1" names the port. */
bool target_has_port(const char *target, const struct port *port);
bool target_has_nic(const char *target, const struct nic *nic);
/* New shared memory. Its descriptor is added to `fds`. */
void *share_memory(size_t size, struct fds *fds);
