/* One end of a connection, from its listener or first Offer to its Close.
 *
 * Events only note what is now wanted: a plan for a new epoch, the end of the present one, or the
 * end of the connection. connection_advance then takes one step at a time towards that, so an event
 * may come during any step. Any of these functions may free the connection. */
#pragma once

#include "daemon/control/job.h"
#include "daemon/control/peer.h"
#include "daemon/control/rails.h"
#include "proto/handle.h"

/* What the two daemons have agreed on for one epoch. */
struct plan {
    uint64_t cookie, delivered;
    unsigned rail_count, lane_count;
    /* Some of the device's own NICs were left out. */
    bool degraded;
    struct planned_rail {
        unsigned nic;
        /* Its index in the Offer. */
        unsigned offered;
        struct rail remote;
    } rails[RAILS_MAX];

    /* Needed only until the lanes are connected. */
    struct plan_details {
        unsigned missing_count;
        struct planned_rail missing[RAILS_MAX];
        bool has_lanes;
        struct {
            uint32_t id;
            struct fabric_address address;
        } lanes[LANES_MAX];
    } * details;
};

/* The last call made on the epoch. */
enum stage {
    STAGE_OPEN,
    STAGE_ANSWERED,
    STAGE_CONNECT,
    STAGE_START,
    STAGE_RUNNING,
    STAGE_HALT,
    STAGE_CLOSE,
    STAGE_RELEASE,
};

/* A stretch of time in which the connection has not worked. */
struct recovery {
    bool active, announced;
    /* It began with the longest wait that a working rail gets. */
    bool after_silence;
    uint64_t since, progress;
    unsigned attempts;
    struct error first_cause;
    char nic[NIC_NAME_SIZE];
};

struct teardown {
    /* What this end's requests fail with, and the peer's. */
    enum failure failure, peer_failure;
    struct error why, told_to_peer;
    uint64_t since, acknowledge_by, close_again_at, delivered;
    /* The epoch is gone, and the ring says so. */
    bool settled;
    bool close_sent, peer_closed, peer_done;
};

struct connection {
    struct node *node;
    uint64_t number;
    bool sends;
    uint8_t token[TOKEN_SIZE];
    /* The sender's name for it; 0 while a receiver only listens. */
    uint64_t nonce;
    uint64_t peer_incarnation;
    uint32_t epoch_number;
    int traffic_class;

    /* NULL once the job has closed it, while the peer is yet to be told. */
    struct job *job;
    struct list in_job;
    uid_t uid;
    uint32_t id;
    struct device *device;
    /* NULL for a probe. */
    struct ring *ring;
    struct probe *probe;
    struct flow_counters counters;

    struct peer *peer;
    struct list in_peer;
    char peer_name[SOCKET_TEXT_SIZE];

    /* `plan` is the epoch's, and `next_plan` waits for that epoch to go. */
    struct plan *plan, *next_plan;
    struct conn_epoch *epoch;
    enum stage stage;
    struct completion completion;
    bool abandoned, left_writes, asked_for_nics;
    unsigned unproven_lanes, failed_opens;
    uint64_t proven_at;
    bool has_worked, was_degraded;
    /* A receiver: the sender has worked before, so spare NICs may be used. */
    bool peer_has_worked;
    /* A sender: its Offer is out, or when to make the next. */
    bool offered;
    uint64_t offer_at;

    struct recovery recovery;
    struct teardown *teardown;
    bool close_wanted;
    struct list in_timed;
};

/* Lists it under its token or nonce. NULL if that is taken. */
struct connection *connection_new(struct job *job, bool sends, const uint8_t token[TOKEN_SIZE],
                                  uint64_t nonce);
void connection_free(struct connection *connection);
struct connection *connection_find(struct node *node, bool sends, const uint8_t token[TOKEN_SIZE],
                                   uint64_t nonce);
void connection_set_peer(struct connection *connection, struct peer *peer);
/* Serves the plugin's End. */
void connection_request(struct job *job, const Ferry__End *request);

void connection_advance(struct connection *connection);
void connections_tick(struct node *node);
void plan_free(struct plan *plan);

/* These four only note what is wanted; connection_advance must follow. */
void connection_replan(struct connection *connection, struct plan *plan);
/* Gives up this epoch. `rail` indexes the plan's, or is -1. */
void connection_trouble(struct connection *connection, int rail, bool suspect, const char *cause);
/* Gives up an epoch that is on a spare which the job's memory now rules out. True if it was. */
bool connection_leave_unsafe_nics(struct connection *connection);
void connection_end(struct connection *connection, enum failure failure, const char *why,
                    enum failure peer_failure, const char *told_to_peer);

/* The job wants it gone. The peer is told `why`. */
void connection_close(struct connection *connection, const char *why);
void connection_lose_nic(struct connection *connection, unsigned nic, const char *why);
/* `for_good` if dialling again cannot help. */
void connection_lose_channel(struct connection *connection, const char *why, uint64_t since,
                             bool for_good);

/* For the other parts of the state machine: epoch.c, trouble.c and ending.c. Each step function
 * returns true if another step may be possible at once. */
bool epoch_step(struct connection *connection);
/* True if it has freed the connection. */
bool ending_step(struct connection *connection);
void trouble_report(struct connection *connection, const struct fault *fault);
void trouble_note_proven(struct connection *connection);
void trouble_check_deadline(struct connection *connection);

static inline bool connection_is_working(const struct connection *connection)
{
    return connection->epoch && !connection->abandoned && !connection->unproven_lanes;
}

/* The end of the deadline that is kept for new epochs, however long the silence before. */
static inline uint64_t connection_last_chance(const struct connection *connection)
{
    return connection->node->settings.peers.deadline / 8;
}

static inline struct traffic connection_traffic(const struct connection *connection)
{
    uint64_t bytes = SHARED_GET(connection->counters.bytes);
    uint64_t messages = SHARED_GET(connection->counters.messages);
    return connection->sends
               ? (struct traffic){.bytes_sent = bytes, .messages_sent = messages}
               : (struct traffic){.bytes_received = bytes, .messages_received = messages};
}
