/* The verbs back end's objects. Owners and threads are as in fabric.h.
 *
 * A domain is a protection domain, a queue a completion queue, an endpoint a shared receive queue
 * and a link a reliable connected queue pair. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "daemon/fabric/backlog.h"
#include "daemon/fabric/ledger.h"
#include "daemon/topology/gid.h"

enum {
    /* For each link. */
    VERBS_SEND_DEPTH = 64,
    /* The most that leaves a work request within 256 bytes. */
    VERBS_INLINE_MAX = 220,
    /* For each endpoint. An incoming write takes a receive too. */
    VERBS_RECEIVES = 256,
    VERBS_SEND_BUFFERS = 64,
};

/* Shared by the fabrics of its ports. Only `context`, `attributes` and `queue_pairs` may be used
 * off the control thread. */
struct verbs_device {
    struct list in_devices;
    struct ibv_context *context;
    struct ibv_device_attr attributes;
    struct ledger queue_pairs;
    struct list ports;
    bool failed;
};

/* How a port is addressed just now. */
struct verbs_path {
    bool up;
    struct gid_entry gid;
    uint16_t lid;
    uint16_t pkey;
    int pkey_index;
    enum ibv_mtu mtu;
    bool needs_grh;
    /* Counts the changes that have made links stale. */
    unsigned generation;
};

struct verbs_port {
    struct fabric base;
    struct verbs_device *device;
    char name[NIC_NAME_SIZE];
    uint8_t number;
    enum nic_kind kind;
    uint8_t service_level, traffic_class, retry_count, ack_timeout;
    bool relaxed_ordering;
    struct subnet gid_subnet;
    const char *sysfs_copy;
    /* A link has been opened on it. Any thread. */
    atomic_bool used;

    /* The control thread's. */
    struct list in_device;
    /* An event has come, or an address is missing, since the tables were last read. */
    bool tables_changed;
    /* It had no routable address at the start, so it looks out for a better one. */
    bool choosing;
    unsigned last_speed;

    /* Only the control thread writes `path`, and others read it under the lock. */
    pthread_mutex_t lock;
    struct verbs_path path;
};

struct verbs_domain {
    struct fabric_domain base;
    struct ibv_pd *pd;
    struct account queue_pairs;
};

struct verbs_mr {
    struct fabric_mr base;
    struct ibv_mr *mr;
    bool on_gpu;
};

struct verbs_queue {
    struct fabric_queue base;
    struct verbs_port *port;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    bool armed;
    /* Entries of the completion queue not yet promised. Any request may come to need one, if only
     * to be flushed, so each is promised one first, and the queue cannot overrun. */
    unsigned send_room, receive_room;
    struct backlog backlog;
    /* Requests to reuse. */
    struct list idle;
    /* Receives to post again once their packets have been seen, oldest first. */
    struct list spent;
    /* Links with requests to submit. */
    struct list busy;
};

/* A work request's id points to one of these, at the start of a receive or a request. */
enum verbs_work {
    VERBS_RECEIVE,
    VERBS_SEND,
    VERBS_WRITE,
    VERBS_FLUSH,
    /* Posted to a closing link, to learn when the NIC has finished with it. */
    VERBS_LAST,
};

struct verbs_receive {
    enum verbs_work work;
    struct list in_spent;
    struct verbs_endpoint *endpoint;
    char *buffer;
    /* The backlog's count of events up to and with this one's. */
    uint64_t seen_at;
};

struct verbs_endpoint {
    struct fabric_endpoint base;
    struct verbs_queue *queue;
    struct verbs_domain *domain;
    struct ibv_srq *srq;
    struct list links;
    /* Connected to itself, for flushes; NULL until the first. */
    struct verbs_link *loopback;
    /* Packet buffers, and one for flushes to read into. */
    char *buffers;
    struct ibv_mr *mr;
    struct verbs_receive receives[VERBS_RECEIVES];
    char *send_buffers[VERBS_SEND_BUFFERS];
    unsigned free_send_buffers;
    char *scratch;
};

struct verbs_link {
    struct fabric_link base;
    struct fabric_route route;
    struct verbs_endpoint *endpoint;
    struct list in_endpoint, in_busy;
    struct link_health health;
    enum fabric_role role;
    struct ibv_qp *qp;
    uint32_t inline_size, first_psn;
    uint8_t service_level, traffic_class;
    /* The port's, as the link's address gave them. */
    enum ibv_mtu mtu;
    unsigned generation;
    bool connected;
    struct ip_address peer;
    /* Requests, oldest first: those that the NIC has, and those that wait for a submit. */
    struct list posted, waiting;
    unsigned requests, send_buffers;
};

struct verbs_request {
    enum verbs_work work;
    struct list member;
    struct verbs_link *link;
    void *context;
    bool on_gpu;
    /* One of the endpoint's send buffers, or NULL. */
    char *buffer;
    struct ibv_sge piece;
    struct ibv_send_wr wr;
    char small_packet[VERBS_INLINE_MAX];
};

#define VERBS_PORT(pointer) CONTAINER_OF(pointer, struct verbs_port, base)
#define VERBS_DOMAIN(pointer) CONTAINER_OF(pointer, struct verbs_domain, base)
#define VERBS_MR(pointer) CONTAINER_OF(pointer, struct verbs_mr, base)
#define VERBS_QUEUE(pointer) CONTAINER_OF(pointer, struct verbs_queue, base)
#define VERBS_ENDPOINT(pointer) CONTAINER_OF(pointer, struct verbs_endpoint, base)
#define VERBS_LINK(pointer) CONTAINER_OF(pointer, struct verbs_link, base)

/* device.c */
/* Sets port->device, which the device's first port opens and its last closes. */
bool verbs_device_join(struct verbs_port *port, const char *device, struct reason *why);
void verbs_device_leave(struct verbs_port *port);
/* Marks the port that each pending event names. */
void verbs_device_read_events(struct verbs_device *device);
bool verbs_set_nonblocking(int fd);

/* port.c */
struct verbs_path verbs_port_path(struct verbs_port *port);
/* Says that the port cannot make `what`, for the reason in errno. Is false. */
bool verbs_cannot_create(struct verbs_port *port, const char *what, struct reason *why);

/* memory.c */
struct fabric_domain *verbs_domain_open(struct fabric *fabric, const char *holder,
                                        struct reason *why);
void verbs_domain_close(struct fabric_domain *base);
struct fabric_mr *verbs_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                const struct fabric_memory *memory, struct reason *why);
void verbs_mr_close(struct fabric_mr *base);

/* queue.c */
struct fabric_queue *verbs_queue_open(struct fabric *fabric, struct reason *why);
void verbs_queue_close(struct fabric_queue *base);
unsigned verbs_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity);
bool verbs_arm(struct fabric_queue *base);

/* completion.c */
/* Moves up to `most` completions to the backlog. False if there were no more. */
bool verbs_read_completions(struct verbs_queue *queue, unsigned most);
void verbs_drain_completions(struct verbs_queue *queue);
/* The loopback link's failure is that of the endpoint's targets. */
void verbs_link_fail(struct verbs_link *link, const struct link_failure *failure);

/* endpoint.c */
struct fabric_endpoint *verbs_endpoint_open(struct fabric_queue *queue,
                                            struct fabric_domain *domain, struct reason *why);
/* Readies the shared receive queue for another link. */
bool verbs_endpoint_prepare(struct verbs_endpoint *endpoint, struct reason *why);
void verbs_endpoint_close(struct fabric_endpoint *base);
/* Returns an errno. */
int verbs_post_receive(struct verbs_receive *receive);

/* link.c */
struct fabric_link *verbs_link_open(struct fabric_endpoint *base,
                                    const struct fabric_link_options *options,
                                    struct fabric_address *local, struct reason *why);
void verbs_link_close(struct fabric_link *base, bool fence);
/* The endpoint's loopback link, made anew if it has failed or is stale. */
struct verbs_link *verbs_loopback(struct verbs_endpoint *endpoint, struct reason *why);

/* connect.c */
void verbs_write_address(const struct verbs_link *link, const struct verbs_path *path,
                         struct fabric_address *local);
bool verbs_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                        struct reason *why);

/* post.c */
enum fabric_post verbs_send(struct fabric_link *base, const void *packet, uint32_t length);
enum fabric_post verbs_write(struct fabric_link *base, const struct fabric_write *write);
enum fabric_post verbs_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                             void *context);
void verbs_submit(struct fabric_queue *base);
/* Posts a VERBS_LAST if there is room. The link's queue pair is in the error state. */
void verbs_post_last(struct verbs_link *link);
/* Frees it, with a FABRIC_DONE if one is due. */
void verbs_request_finish(struct verbs_request *request, bool failed);
/* Finishes, as failed, all in a link's `posted` or `waiting`. */
void verbs_requests_cancel(struct list *requests);
