/* Which of a sender's NICs talks to which of a receiver's. Pure functions over plain values. */
#pragma once

#include "common/topology/nic.h"
#include "daemon/engine/conn_epoch.h"

/* One NIC, on either node. */
struct rail {
    uint64_t guid;
    unsigned port;
    char name[NIC_NAME_SIZE];
    unsigned speed_mbps;
    enum write_order order;
    struct subnet subnet;
    /* A spare that this connection must not use counts as down. */
    bool up;
};

/* The device's own NICs come first; the rest are spares. */
struct rail_set {
    unsigned count, device_count;
    /* The receiver's: which to take of the spare pairs that are equally good. */
    unsigned turn;
    struct rail rails[NICS_MAX];
};

/* Indices into the two sets. */
struct pair {
    uint8_t sender, receiver;
};

struct pairing {
    unsigned count, missing_count;
    struct pair pairs[RAILS_MAX];
    /* Pairs of the devices' own NICs that had to be left out. */
    struct pair missing[RAILS_MAX];
};

/* `avoid` has, for each sender rail, a bit for each receiver rail that does not answer it.
 * False, with the reason, if no pair has both ports up. */
bool rails_pair(const struct rail_set *senders, const struct rail_set *receivers,
                const uint64_t avoid[NICS_MAX], enum write_order order, struct pairing *pairing,
                struct error *why);
bool rails_share_subnet(const struct rail *a, const struct rail *b);
