/* The TCP back end's objects. Owners and threads are as in fabric.h; routes, streams and writes
 * belong to their queue's worker.
 *
 * All of a queue's links to one remote queue share a route, whichever jobs they belong to, and the
 * route dials up to two streams. Nothing that befalls one link may therefore stop a stream: bytes
 * that cannot land are skipped, and a write that cannot go on is filled out and cancelled. */
#pragma once

#include <pthread.h>

#include "common/list.h"
#include "daemon/base/mailbox.h"
#include "daemon/base/map.h"
#include "daemon/base/pool.h"
#include "daemon/fabric/backlog.h"
#include "daemon/fabric/tcp/tcp.h"

enum {
    /* What one stream may move at a time, since small messages wait meanwhile. The reader may do
     * more, so that it keeps up and finds the bytes still in a cache. */
    TCP_SEND_TURN = 256 << 10,
    TCP_RECEIVE_TURN = 512 << 10,
    TCP_INBOX_SIZE = 256 << 10,
};

enum tcp_stream_kind {
    /* Packets and urgent writes. */
    TCP_EXPRESS,
    TCP_BULK,
    TCP_STREAM_KINDS,
};

struct tcp_fabric {
    struct fabric base;
    struct nic_info nic;
    struct socket_address advertised;
    /* Queues by id, for tcp_admit. */
    pthread_mutex_t lock;
    struct map queues;
    /* libfabric's TCP; NULL until load_legacy. */
    struct fabric *legacy;
};

struct tcp_mr {
    struct fabric_mr base;
    struct tcp_queue *queue;
    struct fabric_domain *domain;
    struct list in_queue;
    struct fabric_memory memory;
    struct fabric_mr *legacy;
};

struct tcp_queue {
    struct fabric_queue base;
    struct tcp_fabric *fabric;
    /* Random, and 0 while it has no link. Peers thus never mistake an old stream for a live one. */
    uint64_t id;
    /* Brings the streams that tcp_admit has taken. */
    struct mailbox arrivals;
    struct backlog backlog;
    /* By number and by key; and routes in a tsearch tree by destination. */
    struct map links, mrs;
    struct list all_mrs;
    void *routes;

    /* Streams with something to send and room for it; those that are read without asking epoll;
     * accepted ones that serve no link, oldest first; and closed ones, freed at the next poll. */
    struct list sending, hot, orphans, closed;
    unsigned hot_count, orphan_count;
    /* Polls since epoll was asked; and whether the next must ask, whatever the hot streams bring.
     */
    unsigned polls_without_epoll;
    bool needs_epoll;
    struct pool writes, shares;

    /* Streams are read into this. Packets stay here until the backlog has given out so many. */
    uint8_t *inbox;
    size_t inbox_used;
    uint64_t inbox_needed_until;

    /* These are NULL until a link to an old daemon is opened. */
    struct fabric_domain *legacy_domain;
    struct fabric_queue *legacy;
    unsigned legacy_endpoints;
    bool polls_legacy;
};

struct tcp_endpoint {
    struct fabric_endpoint base;
    struct fabric_domain *domain;
    /* Open while it has links. */
    struct fabric_endpoint *legacy;
    unsigned legacy_links;
};

/* A remote queue. It has no padding, so it can be compared as bytes. */
struct tcp_destination {
    uint64_t queue, port;
    struct ip_address ip;
};

struct tcp_route {
    /* First, for the tree. */
    struct tcp_destination destination;
    struct fabric_route base;
    struct list links;
    unsigned link_count;
    /* Each is dialled when it is first needed. */
    struct tcp_stream *streams[TCP_STREAM_KINDS];
    /* Set once a stream has ended. The route has then left the tree, and its links can only fail.
     */
    struct link_failure *failure;
};

/* A link has proved that an accepted stream comes from its other end. */
struct tcp_join {
    struct list in_stream;
    struct tcp_stream *stream;
    struct tcp_link *link;
};

struct tcp_link {
    struct fabric_link base;
    struct tcp_queue *queue;
    /* If this is set, the link is only a wrapper and the rest is unused. */
    struct fabric_link *legacy;
    struct link_health health;
    enum fabric_role role;
    uint64_t number, secret, remote_number, remote_secret;
    struct tcp_route *route;
    struct list in_route, writes;
    struct tcp_join joins[TCP_STREAM_KINDS];
    /* It counts among the `vouchers` of its express join's stream. */
    bool vouches;
};

struct tcp_write {
    struct list in_stream, in_link;
    /* NULL once it has been given up. */
    struct tcp_link *link;
    void *context;
    struct stream_frame header, trailer;
    const uint8_t *payload;
    /* Stands in for the payload of a write that was given up half way. */
    uint8_t *filler;
    /* Of header, payload and trailer together. */
    size_t sent;
};

/* One job's writes that wait for a stream. Jobs take turns. */
struct tcp_share {
    struct list in_stream, writes;
    const struct fabric_endpoint *endpoint;
};

enum tcp_stream_state {
    TCP_CONNECTING,
    TCP_AWAITING_WELCOME,
    TCP_OPEN,
    TCP_CLOSED,
};

struct tcp_stream {
    struct tcp_queue *queue;
    int socket;
    enum tcp_stream_kind kind;
    enum tcp_stream_state state;
    struct socket_address peer;
    struct list in_sending, in_hot, in_orphans, in_closed;
    unsigned empty_reads;

    /* A dialled stream's route, and the link whose proof it gave. */
    struct tcp_route *route;
    uint64_t proof;
    /* An accepted stream's joins; and how many of their links are on the route `borrower`. */
    struct list joins;
    const struct tcp_route *borrower;
    unsigned vouchers;

    struct tcp_output {
        /* Whole frames, of which the first `sent` bytes have gone. */
        uint8_t *bytes;
        size_t size, used, sent;
        /* Writes whose order is settled, and the shares that hold the others. */
        struct list batch, shares;
        /* The socket is full, and epoll watches for room. */
        bool blocked;
    } output;

    struct tcp_input {
        /* The start of a frame that has not all come. */
        uint8_t *partial;
        size_t partial_size;
        /* From a write's header until its trailer; `offset` and `length` are of what is to come. */
        bool in_write;
        struct stream_frame write;
        uint32_t write_length;
        enum stream_refusal refusal;
    } input;
};

#define TCP_FABRIC(pointer) CONTAINER_OF(pointer, struct tcp_fabric, base)
#define TCP_MR(pointer) CONTAINER_OF(pointer, struct tcp_mr, base)
#define TCP_QUEUE(pointer) CONTAINER_OF(pointer, struct tcp_queue, base)
#define TCP_ENDPOINT(pointer) CONTAINER_OF(pointer, struct tcp_endpoint, base)
#define TCP_LINK(pointer) CONTAINER_OF(pointer, struct tcp_link, base)

/* NULL if it has closed. */
static inline struct tcp_link *tcp_find_link(const struct tcp_queue *queue, uint64_t number)
{
    return number ? map_get(&queue->links, number) : NULL;
}

/* Each file below calls only those above it. */

/* output.c */
/* Has the stream sent at the next submit, if it can send. */
void tcp_output_schedule(struct tcp_stream *stream);
/* `body` has frame.length bytes. `frame.type` is given without the mark. */
void tcp_output_frame(struct tcp_stream *stream, struct stream_frame frame, const void *body);
bool tcp_output_is_full(const struct tcp_stream *stream);
void tcp_output_write(struct tcp_stream *stream, struct tcp_link *link,
                      const struct fabric_write *posted);
/* Moves the write whose turn it is to the batch. NULL if none waits. */
struct tcp_write *tcp_output_next(struct tcp_stream *stream);
/* Frees it, with a FABRIC_DONE if one is due. */
void tcp_write_finish(struct tcp_queue *queue, struct tcp_write *write, bool failed);
/* Ends the link's writes at once. Their memory is not read again unless it is `readable`. */
void tcp_writes_give_up(struct tcp_link *link, bool readable);
/* Breaks the links whose writes are lost. */
void tcp_output_discard(struct tcp_stream *stream, const struct link_failure *failure);

/* join.c */
void tcp_join(struct tcp_link *link, struct tcp_stream *stream);
void tcp_leave(struct tcp_join *join);
/* Call it when a link has got its route. */
void tcp_vouch(struct tcp_link *link);
/* An accepted stream that may carry the link's route; or NULL. */
struct tcp_stream *tcp_borrow(const struct tcp_link *link);

/* stream.c */
struct tcp_stream *tcp_stream_new(struct tcp_queue *queue, enum tcp_stream_kind kind,
                                  const struct socket_address *peer);
/* Takes the socket. False, with errno set, if epoll has no room. */
bool tcp_stream_attach(struct tcp_stream *stream, int socket);
void tcp_stream_detach(struct tcp_stream *stream);
void tcp_stream_set_blocked(struct tcp_stream *stream, bool blocked);
/* Names the NIC and the stream, and goes on with `what`. */
void tcp_stream_describe(const struct tcp_stream *stream, const char *what,
                         struct link_failure *failure);
/* Ends the stream, and its route if it has one. The links that they serve break: at once if it is
 * `abrupt`, and otherwise only if they use it again. */
void tcp_stream_fail(struct tcp_stream *stream, const struct link_failure *failure, bool abrupt);
/* The same for an errno, or for 0 at the end of the stream. */
void tcp_stream_lose(struct tcp_stream *stream, int error);
/* Closes the oldest orphans until no more than `keep` are left. */
void tcp_orphans_trim(struct tcp_queue *queue, unsigned keep);
void tcp_streams_free_closed(struct tcp_queue *queue);
void tcp_route_enter(struct tcp_link *link, const struct tcp_destination *destination);
void tcp_route_leave(struct tcp_link *link);

/* handshake.c */
/* The route's stream of that kind, dialled if need be; NULL if the route has failed. */
struct tcp_stream *tcp_dial(struct tcp_link *link, enum tcp_stream_kind kind);
/* For a stream that has connected, or failed to. */
void tcp_send_hello(struct tcp_stream *stream);
/* For the two answers to a hello. */
void tcp_take_welcome(struct tcp_stream *stream);
void tcp_try_another_proof(struct tcp_stream *stream);
/* A queue has an id, and takes streams, from its first link until its last has closed. */
void tcp_start_admitting(struct tcp_queue *queue);
void tcp_stop_admitting(struct tcp_queue *queue);
/* Never 0. */
uint64_t tcp_random(void);

/* transmit.c */
/* Makes one system call's worth of progress. */
void tcp_transmit(struct tcp_stream *stream);

/* parse.c */
/* Where the incoming write's next byte goes; NULL if it is to be skipped. */
uint8_t *tcp_landing_place(struct tcp_stream *stream);
/* Skips the rest of the incoming write, and breaks its link. */
void tcp_refuse_write(struct tcp_stream *stream, enum stream_refusal reason);
/* Returns how many bytes it has used; the rest are the start of a frame. It may end the stream. */
size_t tcp_parse(struct tcp_stream *stream, const uint8_t *bytes, size_t size);

/* receive.c */
/* False if there was nothing to read. */
bool tcp_receive(struct tcp_stream *stream);

/* link.c */
struct fabric_link *tcp_link_open(struct fabric_endpoint *endpoint,
                                  const struct fabric_link_options *options,
                                  struct fabric_address *local, struct error *why);
bool tcp_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                      struct error *why);
void tcp_link_close(struct fabric_link *base, bool fence);
enum fabric_post tcp_send(struct fabric_link *base, const void *packet, uint32_t length);
enum fabric_post tcp_write(struct fabric_link *base, const struct fabric_write *write);
enum fabric_post tcp_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                           void *context);

/* queue.c */
struct fabric_queue *tcp_queue_open(struct fabric *fabric, struct error *why);
void tcp_queue_close(struct fabric_queue *base);
void tcp_submit(struct fabric_queue *base);
unsigned tcp_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity);
bool tcp_arm(struct fabric_queue *base);
