/* The libfabric back end's objects. Owners and threads are as in fabric.h.
 *
 * The only way to stop libfabric's operations is to close their fi_endpoint. So an endpoint is
 * several of them, each opened on first use: the outbound ep carries all packets and starts all
 * writes, and the inbound eps are only written to. A fence closes one inbound ep. The other targets
 * there come back on another, so that a connection which is fenced often soon has one to itself. */
#pragma once

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "common/list.h"
#include "daemon/fabric/backlog.h"
#include "daemon/fabric/ledger.h"
#include "daemon/fabric/ofi/abi.h"
#include "daemon/fabric/ofi/library.h"

enum {
    OFI_NAME_MAX = 64,
    OFI_RETIRED_NAMES = 256,
    OFI_INBOUND_EPS = 3,
    /* For each peer, so that one which has stopped cannot fill the send queue. */
    OFI_WRITES_PENDING = 64,
};

/* An ep's address. Bytes past its length are zero. */
struct ofi_name {
    uint8_t bytes[OFI_NAME_MAX];
    size_t length;
};

struct ofi_fabric;
struct ofi_ep;

/* What differs between providers. Any hook may be NULL. */
struct ofi_provider {
    /* Links run over byte streams that the CPU copies, and each worker has its own domain. */
    bool streams;
    /* Writes cannot carry immediates, so each is followed, once it is done, by a notice. */
    bool sends_notices;
    /* Each operation is one of the device's: none is tagged, a write takes a receive at its target,
     * and the provider never touches the bytes, wherever they are. */
    bool is_direct;
    /* Both ends number their messages to each other, for as long as both eps live. */
    bool remembers_peers;
    /* Its wait object cannot be relied on, so queues have none. */
    bool cannot_wait;
    /* How many eps the NIC can hold; 0 if there is no such limit. */
    unsigned ep_budget;
    /* It reports its own errors on an event queue, and aborts the process if there is none. */
    bool needs_event_queue;
    /* 0 for the usual. */
    unsigned cq_size, receives;
    /* The prov_errno that says that the remote ep is gone for good. */
    int gone_status;
    /* Why an address may be refused; or NULL. */
    const char *address_hint;
    /* Creates ep->fid_ep in place of fi_endpoint. Returns a libfabric status. */
    int (*create_ep)(struct ofi_fabric *fabric, struct fid_domain *domain, struct ofi_ep *ep);
    /* Adds what the provider's own error code says. */
    void (*explain)(const struct fi_cq_err_entry *error, struct link_failure *failure);
};

struct ofi_fabric {
    struct fabric base;
    const struct ofi_provider *provider;
    char nic[NIC_NAME_SIZE];
    struct fi_info *info;
    struct fid_fabric *fid;
    /* NULL if each queue has its own. */
    struct fid_domain *domain;
    bool reaches_gpus, asks_for_order;
    struct ledger eps;

    /* For legacy.c. Objects below have a `legacy` twin on this fabric once they have needed one. */
    struct fabric_ops ops;
    struct nic_info info_for_legacy;
    struct ofi_fabric *legacy;
};

/* libfabric's domains belong to NICs or workers, so this only accounts for a client's eps. */
struct ofi_domain {
    struct fabric_domain base;
    struct account eps;
    /* For legacy.c. The lock guards the other two, and its mrs' twins. */
    pthread_mutex_t lock;
    struct list mrs;
    bool has_legacy;
};

struct ofi_mr {
    struct fabric_mr base;
    struct fid_mr *fid;
    char *address;
    void *descriptor;
    /* For legacy.c. */
    struct ofi_domain *domain;
    struct list in_domain;
    struct fabric_memory memory;
    struct fabric_mr *legacy;
};

struct ofi_queue {
    struct fabric_queue base;
    struct ofi_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    /* These two are NULL where they are not needed. */
    struct fid_wait *wait_set;
    struct fid_eq *eq;
    struct backlog backlog;
    struct list endpoints;
    /* Operations to reuse, without and with a packet buffer, and the buffers' memory. */
    struct list idle, idle_buffers, slabs;
    /* Receives to post again once their packets have been seen, oldest first. */
    struct list spent;
    /* Peers whose held operations can start. */
    struct list ready;
    /* Endpoints to cancel once completions are no longer being read. */
    struct list doomed;
    uint32_t last_inbound_id;
    /* When watch.c last looked. */
    uint64_t watched_at;
    /* Fenced eps' addresses, to which stale writers may still be connecting. */
    struct ofi_name retired[OFI_RETIRED_NAMES];
    unsigned retired_count;
    struct fabric_queue *legacy;
};

struct ofi_ep {
    /* NULL while the ep is closed. */
    struct fid_ep *fid_ep;
    struct fid_av *av;
    /* Usually NULL; see ep.c. */
    struct fid_cntr *counter;
    struct ofi_name name;
    /* Differs for each opening of an inbound ep on the queue; otherwise 0. */
    uint32_t inbound_id;
    /* The provider's listening socket on TCP, or -1. */
    int listener;
    /* Operations that the provider has. */
    struct list posted;
};

struct ofi_endpoint {
    struct fabric_endpoint base;
    struct ofi_queue *queue;
    struct ofi_domain *domain;
    struct list in_queue, in_doomed;
    struct ofi_ep outbound, inbound[OFI_INBOUND_EPS];
    /* Counts the outbound ep's closings. */
    unsigned cancels;
    /* Since the last of those; see watch.c. */
    unsigned lost_first_writes, failed_posts;
    struct list links;
    /* Peers in a list, and in a tsearch tree by name. */
    struct list peers;
    void *peer_tree;
    /* The outbound ep itself, for flushes. */
    struct ofi_peer *self;
    struct fabric_endpoint *legacy;
};

/* A remote ep: outbound as a route for packets, or inbound as a sink for writes. */
struct ofi_peer {
    struct ofi_name name;
    struct fabric_route route;
    /* NULL once the outbound ep has closed. */
    struct ofi_endpoint *endpoint;
    struct list in_endpoint, in_ready;
    fi_addr_t address;
    /* Links and operations. */
    unsigned references;
    /* The links that a failure breaks. */
    struct list users;
    /* Counts failures, so that an old operation's cannot break newer links. */
    unsigned failures;
    /* A post has been taken since the last failure. */
    bool reached;
    /* A write to it has completed. */
    bool written;
    /* With remembers_peers: it can be forgotten; or else, a message to it has been lost, and it
     * will wait for that one before it takes any other from this ep. */
    bool gone, has_gap;
    uint64_t prodded_at;
    /* Operations not yet done, held ones included. */
    unsigned pending;
    /* On streams: the provider has a write. */
    bool writing;
    /* Writes that wait for that one to end, or notices that wait for room. */
    struct list held;
};

struct ofi_use {
    struct list in_peer;
    struct ofi_peer *peer;
    struct ofi_link *link;
};

struct ofi_link {
    struct fabric_link base;
    struct ofi_endpoint *endpoint;
    struct list in_endpoint;
    struct link_health health;
    enum fabric_role role;
    /* The endpoint's `cancels` when the link was opened. */
    unsigned cancels;
    /* Of the ep that the link's writes go to: a target's own, or a writer's remote one. */
    uint32_t inbound_id;
    struct ofi_use route, sink;
};

enum ofi_operation_kind {
    OFI_RECEIVE,
    OFI_SEND,
    OFI_WRITE,
    /* A write whose bytes are in place, and whose immediate is still to be told. */
    OFI_NOTICE,
    OFI_FLUSH,
};

struct ofi_operation {
    /* The provider's, and first so that a completion's context is the operation. */
    struct fi_context2 scratch;
    struct list member;
    enum ofi_operation_kind kind;
    struct ofi_endpoint *endpoint;
    /* NULL in a spent receive whose ep has closed. */
    struct ofi_ep *ep;
    /* FABRIC_PACKET_MAX bytes, or NULL. */
    void *buffer;
    void *descriptor;
    /* All but receives: the peer, and its `failures` at the time. */
    struct ofi_peer *peer;
    unsigned failures;
    /* watch.c has seen it. */
    bool is_old;
    /* A spent receive: the backlog's count of events up to and with its packet. */
    uint64_t seen_at;
    /* A write; a flush uses only its context. `link` counts only while the write is held. */
    struct fabric_write write;
    struct ofi_link *link;
};

#define OFI_FABRIC(pointer) CONTAINER_OF(pointer, struct ofi_fabric, base)
#define OFI_DOMAIN(pointer) CONTAINER_OF(pointer, struct ofi_domain, base)
#define OFI_MR(pointer) CONTAINER_OF(pointer, struct ofi_mr, base)
#define OFI_QUEUE(pointer) CONTAINER_OF(pointer, struct ofi_queue, base)
#define OFI_ENDPOINT(pointer) CONTAINER_OF(pointer, struct ofi_endpoint, base)
#define OFI_LINK(pointer) CONTAINER_OF(pointer, struct ofi_link, base)

/* With remembers_peers. Before 2.6, removing an address corrupts the vector if the peer's NIC has
 * since reused its queue pair's number. */
static inline bool ofi_can_forget(const struct ofi_peer *peer)
{
    return peer->gone && libfabric.version() >= FI_VERSION(2, 6);
}

/* Closes a libfabric object, if there is one. */
#define OFI_CLOSE(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0)

/* fabric.c */
/* What every provider is asked for. NULL if memory is short. */
struct fi_info *ofi_hints(const char *provider);
typedef bool ofi_offer_test(const struct fi_info *offer, const struct nic_info *nic);
/* The first offer for `hints` that `suits` the NIC, with GPU memory if that can be had; or NULL.
 * Frees the hints. A provider layered over the one asked for is never taken. */
struct fi_info *ofi_find(struct fi_info *hints, const struct nic_info *nic, ofi_offer_test *suits);
/* Takes `info`. The caller then sets traits.order. */
struct ofi_fabric *ofi_fabric_open(const struct ofi_provider *provider, struct fi_info *info,
                                   const struct nic_info *nic, struct error *why);
void ofi_fabric_close(struct fabric *base);

/* legacy.c */
/* Has the fabric open old daemons' links on `fabric->legacy`, which `load` must fill. */
void ofi_allow_legacy(struct ofi_fabric *fabric,
                      const struct fabric_traits *(*load)(struct fabric *base, struct error *why));

/* memory.c */
struct fabric_mr *ofi_mr_open(struct fabric_domain *domain, struct fabric_queue *queue,
                              const struct fabric_memory *memory, struct error *why);
void ofi_mr_close(struct fabric_mr *base);

/* operation.c */
/* NULL if it needs a buffer and none can be registered. */
struct ofi_operation *ofi_operation_new(struct ofi_endpoint *endpoint, enum ofi_operation_kind kind,
                                        struct ofi_peer *peer, struct error *why);
void ofi_operation_free(struct ofi_queue *queue, struct ofi_operation *operation);
/* Frees it, with a FABRIC_DONE if one is due. */
void ofi_operation_finish(struct ofi_operation *operation, bool failed);
void ofi_operations_destroy(struct ofi_queue *queue);

/* queue.c */
struct fabric_queue *ofi_queue_open(struct fabric *fabric, struct error *why);
void ofi_queue_close(struct fabric_queue *base);
unsigned ofi_poll(struct fabric_queue *base, struct fabric_event *events, unsigned capacity);
bool ofi_arm(struct fabric_queue *base);

/* completion.c */
/* Moves up to `most` completions to the backlog. False if there were no more. */
bool ofi_read_completions(struct ofi_queue *queue, unsigned most);
void ofi_drain_completions(struct ofi_queue *queue);

/* ep.c */
bool ofi_ep_open(struct ofi_endpoint *endpoint, struct ofi_ep *ep, struct error *why);
void ofi_ep_stop_accepting(const struct ofi_ep *ep);
/* Afterwards none of the ep's operations is left. */
void ofi_ep_close(struct ofi_endpoint *endpoint, struct ofi_ep *ep);

/* endpoint.c */
struct fabric_endpoint *ofi_endpoint_open(struct fabric_queue *queue, struct fabric_domain *domain,
                                          struct error *why);
/* Opens what the link needs. Returns a target's inbound ep, a writer's outbound one, or NULL. */
struct ofi_ep *ofi_endpoint_prepare(struct ofi_endpoint *endpoint,
                                    const struct fabric_link_options *options, struct error *why);
/* Does nothing if that ep has closed since. */
void ofi_endpoint_fence(struct ofi_endpoint *endpoint, uint32_t inbound_id);
void ofi_endpoint_cancel(struct fabric_endpoint *base);
void ofi_endpoint_close(struct fabric_endpoint *base);

/* peer.c */
/* Returns a reference. */
struct ofi_peer *ofi_peer_get(struct ofi_endpoint *endpoint, const struct ofi_name *name,
                              struct error *why);
void ofi_peer_put(struct ofi_peer *peer);
void ofi_peer_leave_endpoint(struct ofi_peer *peer);

/* failure.c */
/* True if `status` is 0. */
bool ofi_check(int status, const struct ofi_fabric *fabric, const char *action, struct error *why);
void ofi_endpoint_break(struct ofi_endpoint *endpoint, bool only_targets,
                        const struct link_failure *failure);
/* Breaks the targets on that inbound ep. */
void ofi_inbound_break(struct ofi_endpoint *endpoint, uint32_t inbound_id,
                       const struct link_failure *failure);
/* Breaks every link, and has the outbound ep replaced once completions are no longer being read. */
void ofi_endpoint_doom(struct ofi_endpoint *endpoint, const struct link_failure *failure);
/* Breaks its links and cancels its held writes. */
void ofi_peer_fail(struct ofi_peer *peer, const struct link_failure *failure);
/* Cancels those of `link`, or all if it is NULL. The caller holds a reference. */
void ofi_peer_cancel_held(struct ofi_peer *peer, const struct ofi_link *link);
/* For an outbound ep that has closed. */
void ofi_peers_abandon(struct ofi_endpoint *endpoint);
/* Words for a post or completion that failed with a positive libfabric error. */
void ofi_peer_describe(const struct ofi_peer *peer, enum ofi_operation_kind kind, int error,
                       struct link_failure *failure);

/* link.c */
struct fabric_link *ofi_link_open(struct fabric_endpoint *base,
                                  const struct fabric_link_options *options,
                                  struct fabric_address *local, struct error *why);
bool ofi_link_connect(struct fabric_link *base, const struct fabric_address *remote,
                      struct error *why);
void ofi_link_close(struct fabric_link *base, bool fence);

/* watch.c */
void ofi_watch(struct ofi_queue *queue);

/* post.c */
/* Sends it an empty packet, if there is room. */
void ofi_prod(struct ofi_peer *peer);
void ofi_peer_make_ready(struct ofi_peer *peer);
/* Returns a libfabric status; the operation has moved to `posted` if that is 0. */
int ofi_post_receive(struct ofi_operation *operation);
void ofi_start_held(struct ofi_queue *queue);
enum fabric_post ofi_send(struct fabric_link *base, const void *packet, uint32_t length);
enum fabric_post ofi_write(struct fabric_link *base, const struct fabric_write *write);
enum fabric_post ofi_flush(struct fabric_link *base, struct fabric_mr *mr, uint64_t offset,
                           void *context);
