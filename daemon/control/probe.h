/* A probe is a connection with no ring, which shows whether one pair of NICs answers. Probes find
 * out when a failed rail is repaired, and serve `ferryctl ping`. */
#pragma once

#include "daemon/control/connection.h"

/* Its connection's. */
struct probe {
    unsigned nic;
    /* The peer's NIC to try; with a GUID of 0 the peer picks one, and `port` is our NIC's index. */
    Ferry__NicKey remote_key;
    struct rail remote;
    bool answered;
    uint64_t round_trip;
    /* Who waits for the result, if anyone. */
    struct ping *ping;
};

struct bad_path {
    struct list in_peer;
    unsigned nic;
    struct rail remote;
    bool being_probed;
};

struct connection *probe_accept(struct node *node, const Ferry__PeerMessage *offer,
                                struct error *why);
void probe_succeeded(struct connection *connection, uint64_t round_trip);
/* Its epoch is gone: hands on the result. */
void probe_finish(struct connection *connection);

/* New epochs avoid the pair until a probe gets through. */
void paths_suspect(struct peer *peer, const struct planned_rail *rail);
void paths_probe(struct peer *peer);
void paths_forget(struct peer *peer);

/* Probes from every NIC, and replies to the caller when all are done. */
bool ping_start(struct local_client *client, const char *address, struct error *why);
/* Its caller is gone. */
void ping_abandon(struct ping *ping);
