/* What the engine asks of a network: only what both EFA and verbs give. There is no order between
 * operations, and any post may say "try again".
 *
 *   object     one for each             owner
 *   fabric     NIC                      the control thread; `traits` may be read anywhere
 *   domain     client and NIC           opened and closed off the workers; immutable between
 *   mr         region and domain        see `registers_on_worker`
 *   queue      worker and NIC           that worker
 *   endpoint   client, worker and NIC   that worker
 *   link       lane of a connection     that worker
 *
 * Each is closed before what it was opened from. A back end embeds these structs in its own.
 * Calls that fail return NULL or false and fill `why`. */
#pragma once

#include <stddef.h>

#include "common/error.h"
#include "common/topology/nic.h"
#include "proto/order.h"

enum {
    FABRIC_PACKET_MAX = 8192,
    FABRIC_LONG_PACKET_MAX = 32 << 10,
    FABRIC_BOARD_SIZE = 4096,
    FABRIC_ADDRESS_MAX = 160,
};

struct fabric_traits {
    /* "verbs", "tcp", or "libfabric" and the provider. Both ends of a link must have the same. */
    char backend[48];
    /* Of a legacy back end's library. */
    char library_version[16];
    enum write_order order;
    /* The CPU moves the bytes, so more workers move more. */
    bool cpu_bound;
    /* Domains are per worker underneath: each worker registers every region with its own queue,
     * which is quick. Otherwise a region is registered once, on a thread that may block. */
    bool registers_on_worker;
    /* Links are made by the NIC's firmware, for which a worker must not wait. So link_open,
     * link_connect and link_close only begin their work, and each that does not fail at once ends
     * in one FABRIC_SETTLED. Until then the link must be left alone. */
    bool settles_later;
    /* These three hold for all but legacy links. A packet may have FABRIC_LONG_PACKET_MAX bytes. */
    bool long_packets;
    /* FABRIC_REMOTE_WRITE has the write's length. */
    bool tells_lengths;
    /* A link can have a board: memory at the writer, which the target fills with write_board. */
    bool has_boards;
    /* The library makes each write out of sends, and the CPU copies them. */
    bool emulates_writes;
    size_t max_write;
    /* For how long the NIC itself sends a lost packet again; 0 if that is unknown. */
    uint64_t retry_time;
    /* The sysfs directory of a second PCI function for dma-bufs; empty if there is none. */
    char data_direct_path[256];
};

struct fabric {
    const struct fabric_ops *ops;
    struct fabric_traits traits;
    /* Readable when `refresh` has news; -1 if there is none. */
    int event_fd;
};

struct fabric_domain {
    struct fabric *fabric;
};

enum fabric_memory_kind {
    FABRIC_MEMORY_HOST,
    /* A CUDA address in this process, for a peer-memory module to resolve. */
    FABRIC_MEMORY_CUDA,
    FABRIC_MEMORY_DMABUF,
};

struct fabric_memory {
    enum fabric_memory_kind kind;
    /* For a dma-buf, its owner's address: never touched, but congruent to the offset in a page. */
    void *address;
    size_t length;
    /* Stays the caller's, and open for as long as the mr. */
    int dmabuf_fd;
    uint64_t dmabuf_offset;
    int cuda_device;
    /* A random value, for fabrics that let the caller choose, so that workers agree on it. */
    uint64_t proposed_key;
    /* A dma-buf goes through traits.data_direct_path, if there is one. Its job always flushes. */
    bool data_direct;
    /* Its pages cannot be taken away, so the CPU may read them unguarded. */
    bool sealed;
};

/* A peer writes to byte N with `key` and `remote_base + N`. For the same memory, remote_base is
 * the same on every NIC of a back end. The key may change once the NIC's links have gone stale. */
struct fabric_mr {
    struct fabric *fabric;
    uint64_t key;
    uint64_t remote_base;
    /* With has_legacy_key, old daemons write with this. It is set before a legacy link opens. */
    uint64_t legacy_key;
    bool has_legacy_key;
};

struct fabric_queue {
    struct fabric *fabric;
    /* Readable after `arm` once there is something to poll; -1 if the provider has none. */
    int wait_fd;
    /* Set when the CPU has moved bytes, which may bring no event yet. The worker clears it. */
    bool progressed;
};

struct fabric_endpoint {
    struct fabric_queue *queue;
};

/* Packets flow both ways over a link, and writes from the writer to the target. */
enum fabric_role {
    FABRIC_WRITER,
    FABRIC_TARGET,
};

struct fabric_link {
    struct fabric_endpoint *endpoint;
    /* Set by link_connect. Links with the same route reach the same remote queue: a packet sent
     * on one serves all, and survives that link's closing while another keeps the route. */
    struct fabric_route *route;
    /* A writer's, if it was opened with one: FABRIC_BOARD_SIZE bytes that start as zeroes. */
    const void *board;
    /* The engine sets it before it closes a target whose traffic may go on through another NIC. On
     * verbs, a GPU then sees all that was written by the time the link has closed. */
    bool pushes_writes;
};

struct fabric_route {
    /* The engine's; NULL in a new route. */
    void *coalescer;
};

struct fabric_address {
    uint32_t length;
    uint8_t bytes[FABRIC_ADDRESS_MAX];
    /* What the ends negotiate. 0 is nothing, and is what a daemon that predates it says. */
    uint64_t options;
};

struct fabric_link_options {
    enum fabric_role role;
    /* NCCL's value for the communicator, or -1 for the node's. */
    int traffic_class;
    /* The other end is an old daemon; see load_legacy. */
    bool legacy;
    /* Both ends must say the same. */
    bool with_board;
    /* How often its connection has been broken as a bystander. Where targets share a fence, this
     * keeps it away from those that were fenced. */
    unsigned times_displaced;
    /* Returned in FABRIC_BROKEN and FABRIC_SETTLED. */
    void *context;
};

struct fabric_write {
    struct fabric_mr *mr;
    uint64_t offset;
    /* From 1 to traits.max_write. */
    uint32_t length;
    uint32_t immediate;
    uint64_t remote_address;
    uint64_t remote_key;
    void *context;
    /* Its job has little in flight, so it should not wait behind other writes. Only a hint. */
    bool urgent;
};

enum fabric_post {
    FABRIC_POSTED,
    /* Nothing was taken. It may go on for ever: callers keep their own deadlines. */
    FABRIC_AGAIN,
    /* Nothing was taken, and a FABRIC_BROKEN for this link has come or will come. */
    FABRIC_FAILED,
};

enum fabric_event_kind {
    /* `packet` and `length`, valid until the queue's next poll or endpoint_close. */
    FABRIC_PACKET,
    /* A peer's write is in place. `immediate` is known, and `length` with traits.tells_lengths.
     * A length of 0 stands for that of the link's last write. */
    FABRIC_REMOTE_WRITE,
    /* The write or flush with this `context` no longer uses local memory. Exactly one comes for
     * each post, even after its link or endpoint has closed. For a write it proves no delivery. */
    FABRIC_DONE,
    /* The link with this `context` may have lost operations, and must be closed. `error` holds
     * the first cause until the next poll. It comes at most once, and never after link_close. */
    FABRIC_BROKEN,
    /* The call on the link with this `context` has finished. If it `failed`, `error` says why, and
     * the link can only be closed. */
    FABRIC_SETTLED,
};

struct fabric_event {
    enum fabric_event_kind kind;
    /* FABRIC_DONE: the operation failed or was cancelled. */
    bool failed;
    /* FABRIC_BROKEN: the far end did not answer, as opposed to having closed or refused. */
    bool unreachable;
    /* FABRIC_BROKEN: nothing was wrong with it, but it shared an endpoint that had to close. */
    bool bystander;
    uint32_t immediate;
    uint32_t length;
    void *context;
    const void *packet;
    const char *error;
};

struct fabric_ops {
    /* Takes pending port events and brings `info` up to date; call it when event_fd is readable,
     * and once a second. True if links opened earlier are now stale, as after a GID has moved. */
    bool (*refresh)(struct fabric *fabric, struct nic_info *info);
    void (*close)(struct fabric *fabric);
    /* NULL unless old daemons drive this kind of NIC through another back end. It loads that one,
     * which is slow, so it runs off the control thread and the workers. Legacy links may be opened
     * once it has succeeded. The traits that it returns have the name that those daemons use. */
    const struct fabric_traits *(*load_legacy)(struct fabric *fabric, struct error *why);

    /* `holder` names the client in the error when the NIC's resources run out. */
    struct fabric_domain *(*domain_open)(struct fabric *fabric, const char *holder,
                                         struct error *why);
    void (*domain_close)(struct fabric_domain *domain);
    /* `queue` is the calling worker's if traits.registers_on_worker, and NULL otherwise. */
    struct fabric_mr *(*mr_open)(struct fabric_domain *domain, struct fabric_queue *queue,
                                 const struct fabric_memory *memory, struct error *why);
    void (*mr_close)(struct fabric_mr *mr);
    /* Whether the driver knows dma-bufs, asked without one. NULL where only trying tells. */
    bool (*probe_dmabuf)(struct fabric_domain *domain, struct error *why);

    struct fabric_queue *(*queue_open)(struct fabric *fabric, struct error *why);
    void (*queue_close)(struct fabric_queue *queue);
    /* Starts whatever posts were held back for batching. */
    void (*submit)(struct fabric_queue *queue);
    /* Returns fewer than `capacity` only when it has nothing more. */
    unsigned (*poll)(struct fabric_queue *queue, struct fabric_event *events, unsigned capacity);
    /* False if the worker must poll again rather than sleep. */
    bool (*arm)(struct fabric_queue *queue);

    struct fabric_endpoint *(*endpoint_open)(struct fabric_queue *queue,
                                             struct fabric_domain *domain, struct error *why);
    /* Stops the operations that closed links left behind. It may break every open link. */
    void (*endpoint_cancel)(struct fabric_endpoint *endpoint);
    void (*endpoint_close)(struct fabric_endpoint *endpoint);

    /* Fills `local`, which the other end passes to link_connect. It must last until this end has
     * connected, which brings its options down to those agreed. */
    struct fabric_link *(*link_open)(struct fabric_endpoint *endpoint,
                                     const struct fabric_link_options *options,
                                     struct fabric_address *local, struct error *why);
    bool (*link_connect)(struct fabric_link *link, const struct fabric_address *remote,
                         struct error *why);
    /* With `fence`, on a target, no write sent over this link lands once the call is done. That
     * may break the endpoint's other targets, but never its writers: otherwise one fence could
     * set off the next, round a ring of nodes, for ever. Without it nothing else is disturbed,
     * and unfinished writes may go on reading local memory until their FABRIC_DONE. */
    void (*link_close)(struct fabric_link *link, bool fence);

    /* Copies the packet. A receiver short of buffers delays it, and never drops it. */
    enum fabric_post (*send)(struct fabric_link *link, const void *packet, uint32_t length);
    enum fabric_post (*write)(struct fabric_link *link, const struct fabric_write *write);
    /* On a target with a board: copies bytes there, and raises no event at either end. A
     * link's copies land in order, but the bytes of one in any. */
    enum fabric_post (*write_board)(struct fabric_link *link, uint32_t offset, const void *bytes,
                                    uint32_t length);
    /* On a target: reads a byte of `mr` through the NIC, after which a GPU sees landed writes. */
    enum fabric_post (*flush)(struct fabric_link *link, struct fabric_mr *mr, uint64_t offset,
                              void *context);
};
