/* One end of a connection, from its listener or first Offer to its Close.
 *
 * Events only note what is now wanted, and wake the connection: a plan for a new epoch, giving up
 * the present one, or the end of the connection. machine.c then takes one step at a time towards
 * that, so an event may come during any step. */
#pragma once

#include "daemon/conn/listener.h"
#include "daemon/node/rails.h"
#include "daemon/peer/peer.h"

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
        /* A receiver's: the back end that the Offer named. */
        char backend[sizeof((struct fabric_traits *)NULL)->backend];
        bool has_lanes;
        struct {
            uint32_t id;
            struct fabric_address address;
        } lanes[LANES_MAX];
    } * details;
};

/* Only machine.c changes it. docs/protocol.md has the diagram. */
enum conn_state {
    /* No epoch: a sender waits until it may offer one, and a receiver for an Offer. */
    CONN_IDLE,
    /* A sender waits for the Answer. */
    CONN_OFFERED,
    /* The rails are agreed, and it waits until its job's memory is registered there. */
    CONN_PLANNED,
    CONN_OPENING,
    /* A receiver waits for the Confirm. */
    CONN_ANSWERED,
    CONN_CONNECTING,
    CONN_STARTING,
    /* It waits for a round trip on every rail. */
    CONN_PROVING,
    CONN_RUNNING,
    /* These three take an epoch down. */
    CONN_HALTING,
    CONN_FENCING,
    CONN_RELEASING,
    /* It is ending, and waits for the writes that its epochs left behind. */
    CONN_QUIESCING,
    /* Its ring says how it ended. It waits until the peer has heard, and the job has closed it. */
    CONN_CLOSING,
    CONN_CLOSED,
};

/* The time from a fault, or from the start of a set-up, until the connection is seen to work. */
struct recovery {
    /* `active` says that there was a fault. */
    bool timed, active, announced;
    /* It began with the longest wait that a working rail gets. */
    bool after_silence;
    /* At the last fault, a message was on its way. */
    bool had_message;
    /* An epoch has come to run, and failed again with nothing done. */
    bool relapsed;
    bool has_had_last_try;
    /* When the deadline began, on the job's clock. */
    uint64_t since;
    /* The first and the last fault, on the node's clock. */
    uint64_t noticed_at, faulted_at;
    /* The count of messages at the first fault. */
    uint64_t progress;
    unsigned attempts;
    struct error first_cause;
    char nic[NIC_NAME_SIZE];
};

struct connection;

struct teardown {
    /* What this end's requests fail with; no code if it is only being closed. */
    struct error why;
    char told_to_peer[ERROR_TEXT_SIZE];
    uint64_t since, acknowledge_by, close_again_at, delivered;
    bool close_sent, peer_closed, peer_done, job_told;
    /* Whose going the peer is told of, or has told of; and whether the job there closed it. */
    struct departure told, heard;
    bool by_peers_job;
    /* Requests were unfinished when it ended. */
    bool failed_requests;
};

/* See waits.h. */
struct wait_window {
    /* Totals at the last sample, and what each sample added to them. */
    struct wait_sample {
        uint64_t bytes, messages, squared;
        uint64_t for_job, for_peer, for_wire;
    } last, samples[WAIT_SAMPLES];
    unsigned count;
};

/* What a connection has in place of a ring, if it only shows whether a pair of NICs answers. */
struct probe {
    unsigned nic;
    /* The peer's NIC to try; with a GUID of 0 the peer picks one, and `port` is our NIC's index. */
    Ferry__NicKey remote_key;
    struct rail remote;
    bool answered;
    uint64_t round_trip;
    /* A sender's: takes the result. */
    void (*done)(struct connection *connection);
    void *context;
};

struct connection {
    struct node *node;
    uint64_t number;
    uint8_t token[TOKEN_SIZE];
    /* The sender's name for it; 0 while a receiver only listens. */
    uint64_t nonce;
    /* A job's receiver has one, and waits in it while it has no nonce. */
    struct listener *listener;
    struct list in_listener;
    uint64_t peer_incarnation;
    /* Of the last Offer. */
    uint32_t epoch_number, peer_version;
    int traffic_class;
    /* Until then the peer is told that the repair is going badly. */
    uint64_t needs_any_rail_until;
    /* It has found no way but over a drained NIC. */
    bool needs_drained_nic;
    bool sends, truncates;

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
    /* The part of the counters that earlier daemons carried. */
    uint64_t bytes_before, messages_before;
    struct wait_window window;

    /* NCCL's hash or 0, and the process's own rank there or -1. */
    uint64_t communicator;
    int rank;
    /* The process at the other end, if its daemon has said. */
    uint64_t peer_key;
    struct process_name peer_process;

    struct peer *peer;
    struct list in_peer;
    char peer_name[SOCKET_TEXT_SIZE];

    enum conn_state state;
    /* What it has begun of an epoch is to be given up. Set until it is idle again. */
    bool abandoned;
    bool left_writes, asked_for_nics;
    /* `plan` is the present epoch's, and `next_plan` waits for that one to go. */
    struct plan *plan, *next_plan;
    /* The first rail's of the latest plan, which reports name; NULL before any. */
    const struct nic *latest_nic;
    struct conn_epoch *epoch;
    struct completion completion;
    unsigned unproven_lanes, failed_opens;
    /* A receiver's place in the round of spare NICs, which it keeps however many tries it takes. */
    unsigned spare_turn;
    /* See fabric_link_options. */
    unsigned times_displaced;
    /* When it last began to run. */
    uint64_t proven_at;
    bool has_worked, was_degraded;
    /* A receiver: the sender has worked before, so spare NICs may be used. */
    bool peer_has_worked;
    /* A sender: the earliest time for its next Offer. */
    uint64_t offer_at;

    struct recovery recovery;
    struct teardown *teardown;
    bool close_wanted;
    /* While it lingers (linger.h): what the peer will be told. */
    const char *lingers_for;
    struct list in_woken, in_deferred, in_timed;
};

/* NULL if the token and nonce are taken. A receiver may have no nonce yet. */
struct connection *connection_new(struct job *job, bool sends, const uint8_t token[TOKEN_SIZE],
                                  uint64_t nonce);
/* Gives a receiver its sender's nonce. False if that is taken. */
bool connection_bind(struct connection *connection, uint64_t nonce);
void connection_free(struct connection *connection);
struct connection *connection_find(struct node *node, bool sends, const uint8_t token[TOKEN_SIZE],
                                   uint64_t nonce);
void connection_set_peer(struct connection *connection, struct peer *peer);
void connection_set_epoch(struct connection *connection, uint32_t epoch);
void connection_take_names(struct connection *connection, const Ferry__Names *names);
/* The ranks whose data it carries, or -1. */
int connection_rank(const struct connection *connection);
int connection_peer_rank(const struct connection *connection);
/* The first that it runs on, or would. */
const struct nic *connection_nic(const struct connection *connection);
void plan_free(struct plan *plan);

void connection_wake(struct connection *connection);
/* For one of very many: it runs in a later turn, so that other jobs' connections get theirs. */
void connection_wake_later(struct connection *connection);

/* These note what is wanted, and wake it. Only the first reason to end it counts. */
void connection_abandon_epoch(struct connection *connection);
void connection_fail(struct connection *connection, const struct error *why);
/* Ends it with no error at this end. The peer is told `why`. */
void connection_shut(struct connection *connection, const char *why);
/* The same, and its job needs it no more. */
void connection_close(struct connection *connection, const char *why);

/* It is setting up or running an epoch that it still wants. */
static inline bool connection_has_live_epoch(const struct connection *connection)
{
    return connection->state >= CONN_OFFERED && connection->state <= CONN_RUNNING &&
           !connection->abandoned;
}

static inline bool connection_is_working(const struct connection *connection)
{
    return connection->state == CONN_RUNNING && !connection->abandoned;
}

/* The plan that it runs on or is heading for, or NULL. */
static inline const struct plan *connection_wanted_plan(const struct connection *connection)
{
    return connection->abandoned || !connection->plan ? connection->next_plan : connection->plan;
}

static inline struct event_subject connection_subject(const struct connection *connection,
                                                      const char *nic, enum error_code code)
{
    struct event_subject subject = job_subject(connection->job, code);
    subject.nic = nic;
    subject.peer = connection->peer_name;
    return subject;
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
