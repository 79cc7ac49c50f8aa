/* The verbs back end's objects. Owners and threads are as in fabric.h, with two more kinds of
 * thread, so that no worker ever waits for the NIC's firmware or for ARP: command threads
 * (commands.h), and a monitor for each device.
 *
 * A domain is a protection domain, a queue a completion queue, an endpoint a shared receive queue
 * and a link a reliable connected queue pair. A worker only allocates these; the first link's
 * command makes their parts in the NIC. After a reset it makes them again in the same way. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "common/topology/gid.h"
#include "daemon/base/mailbox.h"
#include "daemon/fabric/backlog.h"
#include "daemon/fabric/ledger.h"
#include "daemon/fabric/verbs/commands.h"

enum {
    /* For each link. A write may take two. */
    VERBS_SEND_DEPTH = 128,
    /* The most that leaves a work request within 256 bytes. */
    VERBS_INLINE_MAX = 220,
    /* An endpoint's receives come in blocks. An incoming write takes a receive too. */
    VERBS_BLOCK_RECEIVES = 256,
    VERBS_SEND_BUFFERS = 64,
};

/* One opening of a device. Any thread; it goes with its last reference. */
struct device_context {
    struct ibv_context *verbs;
    struct ibv_device_attr attributes;
    atomic_uint references;
    /* Nothing made from it can be trusted any more. The monitor opens the device afresh. */
    atomic_bool dead;
};

/* Shared by the fabrics of its ports. */
struct verbs_device {
    struct list in_devices;
    char name[NIC_NAME_SIZE];
    struct ledger queue_pairs;
    pthread_t monitor;
    int stop_fd;

    /* The monitor holds this while it queries the ports. */
    pthread_mutex_t ports_lock;
    struct list ports;

    /* Never held across a command. It guards `context`, which only the monitor changes, each
     * port's `path` and `neighbours`, and each link's `flushed`. */
    pthread_mutex_t lock;
    pthread_cond_t link_flushed;
    struct device_context *context;
};

/* How a port is addressed just now. */
struct verbs_path {
    bool up;
    struct gid_entry gid;
    uint8_t subnet_bits;
    uint16_t lid;
    uint16_t pkey;
    int pkey_index;
    enum ibv_mtu mtu;
    bool needs_grh;
    unsigned speed_mbps;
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
    bool relaxed_ordering, adaptive_routing, ece;
    struct subnet gid_subnet;
    const char *sysfs_copy;
    /* A link has been opened on it. Any thread. */
    atomic_bool used;

    /* The monitor's. */
    struct list in_device;
    /* An event has come, or an address is missing, since the tables were last read. */
    bool tables_changed;
    /* It had no routable address at the start, so it looks out for a better one. */
    bool choosing;

    /* The control thread's: the path's generation at the last refresh. */
    unsigned generation;

    /* Under the device's lock. */
    struct verbs_path path;
    struct list neighbours;
};

/* Any thread; it goes with its last reference. */
struct verbs_pd {
    struct device_context *context;
    struct ibv_pd *verbs;
    atomic_uint references;
};

struct verbs_domain {
    struct fabric_domain base;
    struct account queue_pairs;
    /* Guards the rest. No worker takes it. */
    pthread_mutex_t lock;
    /* NULL if the NIC has been dead ever since the domain was opened. */
    struct verbs_pd *pd;
    struct list mrs;
    /* Some of those are not registered, and the next link must see to that. */
    bool has_withdrawn;
};

struct verbs_mr {
    struct fabric_mr base;
    uint32_t lkey;
    struct fabric_memory memory;
    /* Under the domain's lock. The last two are NULL while the NIC is dead, or it is withdrawn. */
    struct verbs_domain *domain;
    struct list in_domain;
    struct verbs_pd *pd;
    struct ibv_mr *mr;
};

/* A queue's part in the NIC. Commands fill it in under the lock, and it is fixed from then on. */
struct verbs_cq {
    struct verbs_command command;
    struct device_context *context;
    int size;
    pthread_mutex_t lock;
    struct ibv_comp_channel *channel;
    struct ibv_cq *verbs;
};

struct verbs_queue {
    /* Its wait_fd is an epoll set of the mailbox and the completion channel. */
    struct fabric_queue base;
    struct verbs_port *port;
    /* Commands that have finished. */
    struct mailbox mailbox;
    struct verbs_cq *cq;
    /* cq->verbs, once a link's command has shown that it exists. */
    struct ibv_cq *polled;
    bool armed;
    unsigned endpoints;
    /* Entries of the completion queue not yet promised. Any request may come to need one, if only
     * to be flushed, so each is promised one first, and the queue cannot overrun. */
    unsigned send_room, receive_room;
    struct backlog backlog;
    /* Requests to reuse. */
    struct list idle;
    /* Receives to post once their packets have been seen, oldest first. */
    struct list spent;
    /* Links with requests to submit. */
    struct list busy;
};

/* A work request's id points to one of these, at the start of a receive or a request. */
enum verbs_work {
    VERBS_RECEIVE,
    VERBS_SEND,
    /* The bytes of a write whose immediate data follows by itself. */
    VERBS_BULK,
    VERBS_WRITE,
    VERBS_BOARD,
    VERBS_FLUSH,
};

struct verbs_receive {
    enum verbs_work work;
    uint32_t lkey;
    struct list in_spent;
    struct verbs_endpoint *endpoint;
    char *buffer;
    /* The backlog's count of events up to and with this one's. */
    uint64_t seen_at;
};

/* Registered buffers of FABRIC_PACKET_MAX bytes. */
struct verbs_buffers {
    char *bytes;
    size_t size;
    struct ibv_mr *mr;
};

struct verbs_block {
    struct list member;
    struct verbs_buffers buffers;
    struct verbs_receive receives[VERBS_BLOCK_RECEIVES];
};

struct verbs_endpoint {
    struct fabric_endpoint base;
    struct verbs_command command;
    struct verbs_queue *queue;
    struct verbs_domain *domain;
    struct verbs_cq *cq;

    /* Commands fill these in under the lock. A worker may read the next three once a link has
     * opened, since they are fixed by then. */
    pthread_mutex_t lock;
    struct verbs_pd *pd;
    struct ibv_srq *srq;
    /* The send buffers, and one for flushes to read into. */
    struct verbs_buffers outgoing;
    unsigned blocks_made;

    struct list links, blocks;
    /* Each promised block has room in the completion queue. */
    unsigned link_count, blocks_promised;
    /* A bit for each send buffer in use. */
    uint64_t sending;
};

/* What the two ends of a link tell each other, in host order. */
struct verbs_address {
    enum gid_type gid_type;
    enum ibv_mtu mtu;
    uint16_t lid, pkey;
    uint32_t qp_number, first_psn;
    struct ip_address gid;
    struct ibv_ece ece;
    /* A writer's board; 0 if it has none. */
    uint64_t board;
    uint32_t board_key;
};

struct verbs_link {
    struct fabric_link base;
    struct fabric_route route;
    struct verbs_endpoint *endpoint;
    struct list in_endpoint, in_busy;
    struct link_health health;
    enum fabric_role role;
    bool legacy, with_board;
    uint8_t service_level, traffic_class;
    /* The port's, when the link was opened. */
    struct verbs_path path;
    /* A target's second queue pair, connected to itself for flushes; NULL until the first. */
    struct verbs_link *loopback;
    /* Of a loopback link. */
    struct verbs_link *parent;
    /* In place of the queue's, for a link that lives within one command. */
    struct ibv_cq *private_cq;
    /* qp->qp_num, which a worker may read even during a command. */
    uint32_t qp_number;
    bool in_command, closing;
    /* Requests, oldest first: those that the NIC has, and those that wait for a submit. */
    struct list posted, waiting;
    /* `unsignalled` counts the last of those posted, which will bring no completion. */
    unsigned requests, send_buffers, unsignalled;
    /* Of its last write. */
    uint32_t last_length;
    /* Set by the monitor: the queue pair will take no more shared receives. */
    bool flushed;

    /* While `in_command`, the rest is that command's, though a worker may read `peer`. */
    struct verbs_command command;
    struct message reply;
    struct list in_neighbour;
    /* Empty unless the command failed. */
    struct error why;
    struct fabric_address *local;
    struct verbs_address own, peer;
    struct ibv_qp *qp;
    struct ibv_mr *board;
    uint32_t inline_size;
    bool connected;
    /* How many blocks the endpoint should have, and those that this link's command made. */
    unsigned blocks_wanted;
    struct list new_blocks;
};

struct verbs_request {
    enum verbs_work work;
    struct list member;
    struct verbs_link *link;
    void *context;
    bool on_gpu;
    /* The bit of the endpoint's send buffer that it holds, or 0. */
    uint64_t buffer;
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

/* context.c */
/* By GUID if that is not 0, since a device may come back from a reset under another name. */
struct device_context *verbs_context_open(const char *name, __be64 guid, struct error *why);
/* A reference to the device's present context, which may be dead. */
struct device_context *verbs_context_take(struct verbs_device *device);
void verbs_context_release(struct device_context *context);
/* After a failed command: whether the device has died, which its event may not have told yet. */
bool verbs_context_has_died(struct device_context *context);
bool verbs_set_nonblocking(int fd);
/* Says that the port cannot make `what`, for the reason in errno. Is false. */
bool verbs_cannot_create(struct verbs_port *port, const char *what, struct error *why);

/* path.c */
struct verbs_path verbs_port_path(struct verbs_port *port);
/* The monitor's: reads the path again, and wakes the control thread if it has changed. */
void verbs_path_update(struct verbs_port *port, struct device_context *context);

/* device.c */
/* Sets port->device, which the device's first port opens and its last closes, and reads the path.
 */
bool verbs_device_join(struct verbs_port *port, const char *device, struct error *why);
void verbs_device_leave(struct verbs_port *port);
/* Waits, for a short time at most, until the link has been `flushed`. */
void verbs_device_await_flush(struct verbs_device *device, const struct verbs_link *link);

/* memory.c */
struct fabric_domain *verbs_domain_open(struct fabric *fabric, const char *holder,
                                        struct error *why);
void verbs_domain_close(struct fabric_domain *base);
/* A reference to its protection domain in that context, to which it first moves if need be. */
struct verbs_pd *verbs_domain_take_pd(struct verbs_domain *domain, struct device_context *context,
                                      struct error *why);
/* Deregisters its GPU memory, until the next verbs_domain_restore. */
void verbs_domain_withdraw_gpus(struct verbs_domain *domain);
bool verbs_domain_restore(struct verbs_domain *domain, struct error *why);
void verbs_pd_release(struct verbs_pd *pd);
struct fabric_mr *verbs_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                                const struct fabric_memory *memory, struct error *why);
void verbs_mr_close(struct fabric_mr *base);
bool verbs_probe_dmabuf(struct fabric_domain *domain, struct error *why);

/* queue.c */
struct fabric_queue *verbs_queue_open(struct fabric *fabric, struct error *why);
void verbs_queue_close(struct fabric_queue *base);
/* For a queue with no endpoint: replaces its completion queue if the device was reset. */
void verbs_queue_renew(struct verbs_queue *queue);
/* In a command. */
bool verbs_cq_create(struct verbs_cq *cq, struct verbs_queue *queue, struct error *why);
unsigned verbs_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity);
bool verbs_arm(struct fabric_queue *base);

/* completion.c */
/* Moves up to `most` completions to the backlog. False if there were no more. */
bool verbs_read_completions(struct verbs_queue *queue, unsigned most);
void verbs_drain_completions(struct verbs_queue *queue);

/* endpoint.c */
struct fabric_endpoint *verbs_endpoint_open(struct fabric_queue *base, struct fabric_domain *domain,
                                            struct error *why);
/* How many blocks of receives it should have for its links. */
unsigned verbs_endpoint_promise_blocks(struct verbs_endpoint *endpoint);
/* In a command: makes what it lacks for a link, with new blocks going to `made`. */
bool verbs_endpoint_create(struct verbs_endpoint *endpoint, unsigned blocks, struct list *made,
                           struct error *why);
/* Takes those blocks, whose receives the next poll posts. */
void verbs_endpoint_add_blocks(struct verbs_endpoint *endpoint, struct list *made);
void verbs_endpoint_close(struct fabric_endpoint *base);

/* address.c */
void verbs_write_address(const struct verbs_link *link);
/* Sets link->peer, if the two ends can talk. */
bool verbs_read_address(struct verbs_link *link, const struct fabric_address *remote,
                        struct error *why);
/* Puts both addresses before link->why or `why`. Is false. */
bool verbs_cannot_connect(const struct verbs_link *link, struct error *why);

/* qp.c. These block, and on failure set link->why. */
bool verbs_qp_create(struct verbs_link *link);
void verbs_qp_destroy(struct verbs_link *link);
/* Returns an errno. */
int verbs_qp_connect(struct verbs_link *link);
/* Creates it, and connects it to itself. */
bool verbs_qp_make_loopback(struct verbs_link *link);
void verbs_qp_explain(struct verbs_link *link, int error);
bool verbs_is_unreachable(int error);

/* push.c. It blocks. */
void verbs_push_writes(struct verbs_link *link);

/* link.c */
struct fabric_link *verbs_link_open(struct fabric_endpoint *base,
                                    const struct fabric_link_options *options,
                                    struct fabric_address *local, struct error *why);
bool verbs_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                        struct error *why);
void verbs_link_close(struct fabric_link *base, bool fence);
enum fabric_post verbs_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                             void *context);

/* post.c */
/* A loopback link's failure is also its parent's. */
void verbs_link_fail(struct verbs_link *link, const struct link_failure *failure);
enum fabric_post verbs_send(struct fabric_link *base, const void *packet, uint32_t length);
enum fabric_post verbs_write(struct fabric_link *base, const struct fabric_write *write);
enum fabric_post verbs_write_board(struct fabric_link *base, uint32_t offset, const void *bytes,
                                   uint32_t length);
/* Fills in a request, with its one piece, to read a byte of `mr`. Any thread. */
void verbs_aim_read(const struct verbs_endpoint *endpoint, struct ibv_send_wr *read,
                    const struct fabric_mr *mr, uint64_t offset);
/* Reads a byte through a loopback link. */
enum fabric_post verbs_read(struct verbs_link *link, struct fabric_mr *mr, uint64_t offset,
                            void *context);
void verbs_submit(struct fabric_queue *base);
/* Frees it, with a FABRIC_DONE if one is due. */
void verbs_request_finish(struct verbs_request *request, bool failed);
/* Finishes, as failed, all in a link's `posted` or `waiting`. */
void verbs_requests_cancel(struct list *requests);
