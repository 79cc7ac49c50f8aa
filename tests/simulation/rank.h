/* A job's process. Like client/lib/monitor.c, it tells the daemon what it wants to exist, and tells
 * each new daemon the same again. */
#pragma once

#include "client/lib/queue.h"
#include "proto/handle.h"
#include "proto/local.pb-c.h"
#include "tests/simulation/machine.h"

/* In the order of a replay. */
enum claim_kind {
    CLAIM_DEVICE,
    CLAIM_REGION,
    CLAIM_END,
    CLAIM_KINDS,
};

/* Something that the daemon is to hold. */
struct claim {
    struct list in_rank;
    enum claim_kind kind;
    uint32_t id;
    union {
        Ferry__Device device;
        Ferry__Region region;
        Ferry__End end;
    };
    /* What is sent with it, as in a parcel. */
    void *memory;
    int doorbell;
    /* A device: a bit for each card, and for each ring in use. */
    unsigned cards;
    uint64_t rings;

    bool told, accepted, closing, gone;
    const char *refusal;
};

struct rank {
    struct timer timer;
    struct machine *machine;
    struct list in_machine;
    pid_t pid;
    const char *job_class;
    enum write_order order;
    bool exited;

    struct channel *channel;
    uint64_t attach_at, incarnation;
    bool welcomed, has_news;
    struct list claims[CLAIM_KINDS];
    uint32_t last_id;
    /* Its ends of streams (stream.h). */
    struct list sides;
};

void ranks_begin(void);
struct rank *rank_add(struct machine *machine);
/* Something may have changed. A rank polls, so it will soon see. */
void rank_wake(struct rank *rank);
void rank_run(struct rank *rank);
void rank_exit(struct rank *rank);

struct claim *rank_claim_region(struct rank *rank, void *memory, size_t size, bool on_gpu);
/* Makes the device if need be, and sets up `queue`. The caller completes the End. */
struct claim *rank_claim_end(struct rank *rank, unsigned cards, struct queue *queue);
struct claim *rank_device(struct rank *rank, unsigned cards);
void rank_close(struct rank *rank, struct claim *claim);
/* Once the end is gone. */
void rank_free_ring(struct rank *rank, unsigned cards, struct queue *queue);
