/* A fabric that is as strict, and as unordered, as daemon/fabric/fabric.h allows. */
#pragma once

#include "daemon/fabric/fabric.h"
#include "tests/simulation/process.h"

/* How the whole network behaves in this seed. */
struct habits {
    /* Like TCP: links share routes, workers register memory, and a fence breaks other targets.
     * Otherwise like verbs. */
    bool like_tcp;
    /* Otherwise one like TCP may be done with a write's memory long before the write lands. */
    bool holds_writes;
    /* One like verbs opens, connects and closes links some time after the call. */
    bool settles_later;
    bool has_wait_fd;
    /* As the traits. */
    bool tells_lengths, has_boards;
    /* NICs on different subnets reach each other. */
    bool routed;
    enum write_order order;
    size_t max_write;
    /* The chances against "try again" at a post, and against a long delay. 0 is never. */
    unsigned again, straggle;
    /* Unfinished operations on one link. */
    unsigned depth;
    uint64_t jitter;
};

extern struct habits habits;

enum outage {
    OUTAGE_STALLS,
    /* These two report success. */
    OUTAGE_LOSES,
    OUTAGE_LOSES_WRITES,
    OUTAGE_BREAKS,
    OUTAGE_PORT_DOWN,
    OUTAGE_KINDS,
};

/* A NIC, which outlives daemons. */
struct card {
    struct nic_info info;
    /* 0 is no limit. */
    unsigned most_links, most_domains;
    /* No link can be opened before this. */
    uint64_t short_until;
    bool refuses_cuda_addresses;
    /* What a link that an outage breaks reports, if not the usual. */
    const char *error;

    enum outage outage;
    uint64_t outage_until, busy_until;
    uint64_t bytes_written;
    bool has_moved;
    /* The running daemon's. */
    struct fabric *fabric;
};

static inline bool card_is_up(const struct card *card)
{
    return card->outage != OUTAGE_PORT_DOWN || world.now >= card->outage_until;
}

/* For the running process. */
struct fabric *card_open(struct card *card);
/* Its process has been killed. That is a fence, but what it has sent may still arrive. */
void card_abandon(struct card *card);
/* False if there was no link to break. */
bool card_break_a_link(struct card *card);
/* Domains, registrations, endpoints and links. */
unsigned card_objects(const struct card *card);

void network_end(void);
