/* What is behind the names in client.h. The session's lock guards it, except where a field says
 * otherwise. The files that act on these never wait; client.c does that for them. */
#pragma once

#include "client/lib/client.h"
#include "client/lib/gpu.h"
#include "client/lib/queue.h"
#include "client/lib/session.h"

enum {
    DEVICES_MAX = 256
};

struct client_device {
    struct object object;
    struct client *client;
    struct device_info info;
    /* Made when it is first used. */
    struct arena *arena;
    int arena_fd, doorbell_fd;
    uint64_t rings_in_use[ARENA_RINGS / 64];
};

/* Memory that the daemon holds. The data path reads it without a lock. */
struct client_region {
    struct object object;
    struct client *client;
    uintptr_t start, end;
    /* A copy that the daemon maps, where it cannot map the memory itself. A restart may bring
     * one, and no send may begin while it is being filled. */
    _Atomic(uint8_t *) shadow;
    atomic_bool filling_shadow;
    uint64_t shadow_offset;
    struct gpu_export *gpu;
    /* It is nothing but a shadow (copies.h). */
    bool holds_copies;
    /* The one that it was first registered for. */
    const struct client_device *device;

    /* The cache's lock guards these. It is in the cache while any registration vouches for it. */
    struct list registrations;
    unsigned vouchers;
};

/* One for each client_register, so that deregistering it concerns only its own requests. The
 * cache's lock guards it. */
struct registration {
    /* NULL for an empty range. */
    struct client_region *region;
    struct client *client;
    uintptr_t start, end;
    /* The connection that it was made on, until that closes. */
    struct end *made_on;
    const struct owner *owner;
    /* It covers all of its region and its connection is open, so that memory is still there. */
    bool vouches;
    /* Requests that have not yet been tested to their end. */
    atomic_uint pending;
    /* An unfinished request has been untied from it. */
    atomic_bool was_in_use;
    /* `in_holder` is in its connection's list, or among the cache's orphans or spares. */
    struct list in_region, in_holder;
};

/* Regions by their start. It has its own lock, which may be taken under the session's. */
struct cache {
    pthread_mutex_t lock;
    struct cache_entry {
        uintptr_t start, end;
        /* The highest end among this entry and those before it. */
        uintptr_t reach;
        struct client_region *region;
    } * entries;
    size_t count, capacity;
    /* Registrations that have outlived their connection, and unused ones. */
    struct list orphans, spares;
};

struct client {
    /* This process is a forked child of the client's. May be read without the lock. */
    bool inherited;
    atomic_bool has_truncated;
    struct session session;
    struct monitor *monitor;
    enum write_order order;
    /* All that were ever made, and those that have an index now. */
    struct client_device *known_devices[DEVICES_MAX], *devices[DEVICES_MAX];
    unsigned known_count, device_count;
    /* The joined devices keep their indices only until the next is asked for. */
    bool joins_are_stale;
    struct cache cache;
    /* One file holds all shadows, each at an offset that is never used again. */
    int shadows_fd;
    uint64_t shadows_size;
    /* See copies.h. Each block has the slot of the last send that used it. */
    _Atomic(struct client_region *) copies;
    _Atomic(const struct send_slot *) copy_holders[COPY_BLOCKS];
    /* Why a daemon last refused a region that the one before it had held. */
    struct error lost_region;
    /* Ends whose connect has not finished. */
    struct list attempts;
};

enum request_kind {
    REQUEST_FREE,
    REQUEST_SEND,
    REQUEST_RECEIVE,
    REQUEST_FLUSH,
};

struct request {
    struct end *end;
    uint64_t sequence;
    uint8_t kind, count;
    /* It lost a buffer while it was unfinished, so it can only fail. */
    bool cancelled;
    /* A send that the daemon makes from a copy, or that is empty. */
    bool copied;
    uint32_t size;
    /* For a send or a flush. */
    struct registration *registration;
};

struct receive_request {
    struct request request;
    /* Its messages have been taken from their shadows. */
    bool copied;
    struct {
        uint8_t *address;
        uint32_t capacity;
        struct registration *registration;
    } buffers[GROUP_MAX];
};

struct end {
    struct object object;
    struct client *client;
    struct client_device *device;
    const struct owner *owner;
    /* The owner's, which may go before the daemon has heard of the end. */
    uint64_t communicator;
    bool sends;
    struct handle handle;
    uint64_t nonce;
    int traffic_class;
    struct list in_attempts;
    /* Its listener had accepted another connection before it. */
    bool shares_token;
    /* The failure in its ring is the plugin's own word, and does not show that the daemon has let
     * go. If the daemon was silent, it never may, and so the ring is not used again. */
    bool failed_here, ring_is_lost;
    /* Those made on it. The cache's lock guards the list. */
    struct list registrations;

    /* The rest belongs to the thread that posts and tests. */
    struct queue queue;
    struct request *requests;
    struct receive_request *receives;
};

struct client_listener {
    struct object object;
    struct client_device *device;
    const struct owner *owner;
    struct handle handle;
    /* The end that waits for the next sender. Those after the first are made on demand. */
    struct end *next;
};

static inline bool client_is_own(const struct client *client, struct error *error)
{
    return !client->inherited || failed(error, ERROR_USAGE, FORKED_CHILD);
}
