/* One epoch of one end of a connection: its lanes on the fabric, and its flow, which moves messages
 * between the ring and those lanes. Nothing in it outlives the epoch: each flow starts from the
 * ring, so a link flap and a crash are recovered from in the same way.
 *
 * The control thread owns it, and lends the parts that say so to workers. */
#pragma once

#include "daemon/engine/core/shared.h"
#include "proto/records.h"

enum {
    LANES_MAX = 32
};

enum waiting {
    WAITING_FOR_NOTHING,
    WAITING_FOR_SENDER,
    WAITING_FOR_RECEIVER,
    WAITING_FOR_WIRE,
    WAITING_KINDS,
};

/* The time for which any of several connections has waited. They have one home worker, which writes
 * this, and the control thread may read it. */
struct joint_wait {
    uint64_t total, since;
    uint32_t waiting;
};

/* A connection's totals. Its home worker writes them, and the control thread may read them. */
struct flow_counters {
    uint64_t bytes, messages;
    uint64_t waited[WAITING_KINDS];
    /* Each wait's length in microseconds, squared. */
    uint64_t waits_squared;
    uint64_t waiting_since;
    /* When a send was last taken from the ring, or a receive delivered. */
    uint64_t moved_at;
    /* While it needs writes to land: since when none has, over any number of epochs; else 0. A
     * receiver knows this only of staged messages. */
    uint64_t write_awaited_since;
    uint32_t waiting;
    /* Of the last send, or of the message that is awaited. NCCL's is the sending rank. */
    int32_t tag;
    /* May be NULL. */
    struct joint_wait *joint;
};

struct fault {
    /* No new epoch can cure it. */
    bool fatal;
    /* The rail on which it was seen, or -1; and whether that rail is to blame. */
    int rail;
    bool suspect;
    struct error why;
    /* For how long the rail had been silent by then. */
    uint64_t silence;
    /* It struck one of this end's own lanes, and not by way of another connection. */
    bool on_own_lane;
};

struct lane {
    struct conn_epoch *epoch;
    unsigned worker, rail;
    /* Set by conn_epoch_open. conn_epoch_connect may amend the address. */
    uint32_t id;
    struct fabric_address address;
    /* Set by the control thread before conn_epoch_connect, which the address must outlast. */
    uint32_t remote_id;
    const struct fabric_address *remote_address;
    /* Round trips to make before the lane counts as proven. */
    unsigned hellos;

    /* The rest is its worker's. */
    struct fabric_link *link;
    /* The command that waits for the fabric to settle, and what it does then. */
    struct worker_cmd *settling;
    void (*settled)(struct worker_cmd *cmd, const char *error);
    struct coalescer *coalescer;
    struct list in_coalescer, in_pending, in_watched, in_blocked;
    struct list waiting_chunks, posted_chunks;
    /* Records and writes: sent by us, confirmed by the peer's pongs, and taken in from the peer. */
    uint64_t sent, confirmed, received;
    uint64_t pinged_at;
    /* Of the last write that landed. */
    uint32_t last_length;
    unsigned silent_ticks;
    bool heard, owes_ping, owes_pong;
};

struct conn_epoch {
    struct job_ctx *job_ctx;
    uint64_t connection;
    bool sends;
    /* The sender cuts a send that is longer than its receive, rather than fail. */
    bool truncates;
    uint64_t cookie;
    int traffic_class;
    unsigned times_displaced;
    /* The peer speaks protocol 1 (proto/records_v1.h), and has the fabric's legacy back end. */
    bool legacy;
    /* The first rail's NIC may change from epoch to epoch; jobs share the device's first NIC. */
    unsigned shared_nic;
    unsigned rail_count;
    struct {
        unsigned nic, speed_mbps;
    } rails[RAILS_MAX];
    /* How long a lane may confirm nothing: while it has hellos to make, while the epoch's first
     * write is on its way, and afterwards. */
    uint64_t hello_timeout, first_write_timeout, timeout;

    /* NULL for a probe, which has lanes but no flow. */
    struct ring *ring;
    struct doorbell_watch *doorbell;
    struct flow_counters *counters;
    /* Receives delivered in earlier epochs. */
    uint64_t delivered;

    /* These run on the control thread. `proven` comes once for each lane that has hellos, and
     * `faulted` at most once. */
    void *owner;
    void (*proven)(struct conn_epoch *epoch, uint64_t round_trip);
    void (*faulted)(struct conn_epoch *epoch, const struct fault *fault);

    /* Set before conn_epoch_halt: the job may yet ask for a flush, which no epoch will serve. */
    bool flushes_last;
    /* Likewise. */
    bool has_successor;
    /* Set by conn_epoch_halt: the peer may still write to buffers that it was told of. */
    bool needs_fence;
    /* Likewise: it was told of buffers on a GPU. */
    bool reached_gpu;
    /* Set by conn_epoch_close: some writes still read local memory. */
    atomic_bool left_writes;

    atomic_bool has_faulted, has_landed_write;
    /* A sender's: the oldest receive lacks a send, so nothing is delivered until the job posts. */
    atomic_bool awaits_job;
    /* The home worker's. */
    struct flow *flow;

    /* Lane N is on rail N % rail_count, and lane 0 on the home worker. Lanes before
     * first_bulk_lane are kept for small messages. */
    unsigned first_bulk_lane, lane_count;
    struct lane lanes[];
};

static inline unsigned lane_nic(const struct lane *lane)
{
    return lane->epoch->rails[lane->rail].nic;
}

/* For a lane that is open. */
static inline const struct fabric_traits *lane_traits(const struct lane *lane)
{
    return &lane->link->endpoint->queue->fabric->traits;
}

static inline bool lane_has_long_packets(const struct lane *lane)
{
    return lane_traits(lane)->long_packets && !lane->epoch->legacy;
}

static inline bool epoch_has_board(const struct conn_epoch *epoch,
                                   const struct fabric_traits *traits)
{
    return traits->has_boards && !epoch->legacy && epoch->ring;
}
