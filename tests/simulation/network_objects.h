/* What the two halves of the simulated fabric share: network.c has its objects, and transit.c moves
 * what is posted. Objects stay in memory when closed, so that a late use is caught. */
#pragma once

#include "daemon/fabric/ledger.h"
#include "tests/simulation/network.h"

struct sim_fabric {
    struct fabric base;
    struct card *card;
    struct process *process;
    struct ledger ledger;
    struct list links;
    unsigned domains, queues, objects;
};

struct sim_domain {
    struct fabric_domain base;
    struct account queue_pairs;
    struct list mrs;
    unsigned endpoints;
};

struct sim_mr {
    struct fabric_mr base;
    struct sim_domain *domain;
    struct sim_queue *queue;
    /* Empty once it is closed. */
    struct list in_domain;
    uint8_t *memory;
    size_t length;
    unsigned operations;
};

struct sim_queue {
    struct fabric_queue base;
    struct task *owner;
    struct list unsubmitted, notices, polled;
    unsigned endpoints;
    bool armed;
};

struct sim_endpoint {
    struct fabric_endpoint base;
    struct sim_queue *queue;
    struct sim_domain *domain;
    /* Cancelling or closing gives it a new address. */
    unsigned life;
    unsigned links;
};

struct sim_route {
    struct fabric_route base;
    unsigned links;
};

struct sim_link {
    struct fabric_link base;
    struct sim_fabric *fabric;
    struct sim_endpoint *endpoint;
    struct list in_fabric;
    struct fabric_link_options options;
    unsigned number, life, operations;
    struct sim_link *remote;
    struct sim_route *route;
    bool closed, broken, fenced;
    uint8_t *board;
    /* Writes to the other end's board, which end in order. */
    uint64_t notices_posted, notices_ended;
    /* Does the rest of the call that has yet to settle. */
    struct task command;
    struct fabric_address *local;
    bool settling, closing, fences;
};

#define SIM(kind, pointer) CONTAINER_OF(pointer, struct sim_##kind, base)

/* Checks that the running thread owns the queue. It may not return. */
struct sim_queue *queue_enter(struct fabric_queue *queue);
struct sim_link *link_enter(struct fabric_link *link);
/* `bytes` are copied: a packet's, or an error's. */
void queue_notify_of(struct sim_queue *queue, struct fabric_event event, const void *bytes);
void link_break(struct sim_link *link, bool unreachable, const char *error);
void route_break(struct sim_link *link, bool unreachable, const char *error);

enum fabric_post transit_send(struct fabric_link *link, const void *packet, uint32_t length);
enum fabric_post transit_write(struct fabric_link *link, const struct fabric_write *write);
enum fabric_post transit_write_board(struct fabric_link *link, uint32_t offset, const void *bytes,
                                     uint32_t length);
enum fabric_post transit_flush(struct fabric_link *link, struct fabric_mr *mr, uint64_t offset,
                               void *context);
void transit_submit(struct fabric_queue *base);
/* Cancels the operations of a link, an endpoint or a fabric. Some of them arrive all the same. */
void transit_cancel(const void *source);
