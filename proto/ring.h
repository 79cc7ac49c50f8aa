/* The memory that a plugin shares with the daemon: one arena for each device that it uses, holding
 * a doorbell and the ring of each connection.
 *
 * The plugin owns the arena, which outlives daemons. A field has one writer unless it says
 * otherwise. In the daemon a ring belongs to the connection's home worker while traffic runs, and
 * to the control thread otherwise. The daemon trusts nothing here: it reads a field once, then
 * checks it.
 *
 * This layout is part of the client protocol (version.h). */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdint.h>

#define SHARED_GET(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define SHARED_SET(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)
/* Whoever acquires a published value also sees all that was written before it. */
#define SHARED_PUBLISH(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define SHARED_ACQUIRE(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)

/* Goes between "I have posted" and "is it watching?" in the plugin, and between "I have stopped
 * watching" and "has it posted?" in the worker, so that at least one sees the other. */
static inline void doorbell_barrier(void)
{
#ifdef __SANITIZE_THREAD__
    static int stands_in_for_a_fence;
    __atomic_fetch_add(&stands_in_for_a_fence, 0, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

enum {
    CACHE_LINE = 64,
    GROUP_MAX = 8,
    RECEIVE_SLOTS = 32,
    FLUSH_SLOTS = 32,
    SENDS_MAX = RECEIVE_SLOTS * GROUP_MAX,
    /* One more, because each send names the slot of the next. */
    SEND_SLOTS = SENDS_MAX + 1,
    MESSAGE_MAX = 1 << 30,
    ARENA_RINGS = 32768,
    /* A job's region for copies of small sends. */
    COPY_MAX = 16 << 10,
    COPY_BLOCKS = 128,
};

/* Sends form a chain and not a circle: one that waits for its tag must not hold up the others. */
struct send_slot {
    /* The plugin's. Sequence numbers count from 1, and are published last. */
    alignas(CACHE_LINE) uint64_t sequence;
    uint64_t offset;
    uint32_t size;
    uint32_t region;
    int32_t tag;
    uint32_t next_slot;
    /* The daemon's, cleared by the plugin before a post: 1 + the receive that it was sent to. */
    uint64_t matched;
    /* The daemon's: `sequence`, once the receiver has acknowledged it. */
    uint64_t done;
    /* The daemon's, cleared by the plugin before a post: the bytes left out because the receive was
     * smaller. From version 2. */
    uint32_t truncated;
    /* Likewise: the send is from a copy and on its way, so the job may take it for complete. The
     * slot and the copy are needed until it is `done`. From version 2. */
    uint32_t released;
};

struct receive_buffer {
    uint64_t offset;
    uint32_t size;
    uint32_t region;
    int32_t tag;
    /* The daemon's. */
    uint32_t received;
};

/* Receive number N, counted from 0, is in slot N % RECEIVE_SLOTS with sequence N + 1. */
struct receive_slot {
    alignas(CACHE_LINE) uint64_t sequence;
    /* The daemon's. Publishing `sequence` here is what delivers the messages. */
    uint64_t done;
    uint32_t count;
    struct receive_buffer buffers[GROUP_MAX];
    /* The daemon's, with RING_SIGNALS: `sequence`, once an epoch has taken the receive. */
    uint64_t taken;
};

struct flush_slot {
    uint64_t sequence;
    uint64_t offset;
    uint32_t region;
};

enum failure {
    FAILURE_NONE = 0,
    FAILURE_SYSTEM = 1,
    FAILURE_REMOTE = 2,
    FAILURE_USAGE = 3,
};

/* What a connection carries. One-sided traffic (one_sided.h) has the last two. */
enum ring_purpose {
    RING_MESSAGES,
    /* Its receives are always posted, so they wait for nobody and miss nothing when it closes. */
    RING_COMMANDS,
    /* No message is written twice: one that an earlier epoch may have written is cut to nothing. */
    RING_SIGNALS,
};

struct ring {
    /* Set by a worker that has stopped watching; cleared by the plugin as it rings. */
    alignas(4096) uint32_t wants_doorbell;
    uint32_t connected;
    /* An enum failure, published after `error`, once the daemon has let go of every buffer. The
     * plugin writes it in the daemon's place when that is gone. */
    uint32_t failure;
    /* An enum error_code, set with `error`; 0 from a daemon that has none. */
    uint32_t error_code;
    /* The longest send that the daemon would like a copy of. From version 2. */
    uint32_t copy_limit;
    /* The plugin's: one of the job's calls has returned `failure`. From version 2. */
    uint32_t failure_seen;
    /* The plugin's: an enum ring_purpose. From version 2. */
    uint32_t purpose;

    /* What a daemon leaves for its successor. */
    alignas(CACHE_LINE) uint64_t send_cursor;
    uint64_t flushed;
    uint64_t peer_nonce;
    uint64_t peer_incarnation;
    uint32_t epoch;
    /* How much of the deadline a fault that is not yet repaired has used up. */
    uint32_t deadline_used_ms;
    /* What it has carried, so that the job's totals go on. */
    uint64_t bytes, messages;

    alignas(CACHE_LINE) char error[640];

    union {
        struct send_slot sends[SEND_SLOTS];
        struct {
            struct receive_slot receives[RECEIVE_SLOTS];
            struct flush_slot flushes[FLUSH_SLOTS];
        };
    };
};

/* A bit for each ring that wants attention, so that idle connections cost the worker nothing. */
struct doorbell {
    /* Set by a worker about to sleep; the plugin that clears it writes to the eventfd. */
    alignas(CACHE_LINE) uint32_t sleeping;
    /* A bit for each word of `rung`. */
    alignas(CACHE_LINE) uint64_t summary[ARENA_RINGS / 64 / 64];
    uint64_t rung[ARENA_RINGS / 64];
};

/* Operations that a job has begun. */
struct one_sided_counts {
    uint64_t puts, gets, signals;
};

/* Sparse: only the pages of rings in use exist. */
struct arena {
    struct doorbell doorbell;
    /* Registrations that the plugin answered by itself. */
    alignas(CACHE_LINE) uint64_t cache_hits;
    /* The plugin's: 1 + the status, once its process has called exit. From version 2. */
    uint32_t exiting;
    /* For a daemon's successor: what the connections that are gone have carried. */
    uint64_t bytes_sent, bytes_received, messages_sent, messages_received;
    /* The plugin's. From version 2. */
    alignas(CACHE_LINE) struct one_sided_counts one_sided;
    struct ring rings[ARENA_RINGS];
};

static_assert(sizeof(struct send_slot) == 64, "released layout");
static_assert(sizeof(struct receive_slot) == 256, "released layout");
static_assert(sizeof(struct flush_slot) == 24, "released layout");
static_assert(sizeof(struct ring) == 20480, "released layout");
static_assert(__builtin_offsetof(struct ring, sends) == 768, "released layout");
static_assert(__builtin_offsetof(struct arena, rings) == 8192, "released layout");
