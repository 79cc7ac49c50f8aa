/* The library's own view of the objects in client.h. The session's lock guards them, except where
 * a field says otherwise. */
#pragma once

#include <stdatomic.h>

#include "client/lib/client.h"
#include "client/lib/gpu.h"
#include "client/lib/queue.h"
#include "client/lib/session.h"

enum {
    DEVICES_MAX = 256
};

struct device {
    struct object object;
    struct client *client;
    struct device_info info;
    /* Made when it is first used. */
    struct arena *arena;
    int arena_fd, doorbell_fd;
    uint64_t rings_in_use[ARENA_RINGS / 64];
};

/* Memory that the daemon holds. Fixed once it is registered, apart from `users`. */
struct region {
    struct object object;
    struct client *client;
    uintptr_t start, end;
    /* A copy that the daemon maps, where it cannot map the memory itself. */
    uint8_t *shadow;
    uint64_t shadow_offset;
    struct gpu_export *gpu;
    /* The one that it was first registered for. */
    const struct device *device;
    /* Registrations. The cache's lock guards it. */
    unsigned users;
};

/* One for each client_register, so that deregistering it concerns only its own requests. */
struct registration {
    /* NULL for an empty range. */
    struct region *region;
    struct client *client;
    /* Requests that have not yet been tested to their end. */
    atomic_uint pending;
    struct registration *next_spare;
};

/* Live regions by their start. It has its own lock, which is never held for long. */
struct cache {
    pthread_mutex_t lock;
    struct cache_entry {
        uintptr_t start;
        /* The highest end among this entry and those before it. */
        uintptr_t reach;
        struct region *region;
    } * entries;
    size_t count, capacity;
    struct registration *spare;
};

struct client {
    struct session *session;
    enum write_order order;
    struct device *devices[DEVICES_MAX];
    unsigned device_count;
    struct cache cache;
    /* One file holds all shadows, each at an offset that is never used again. */
    int shadows_fd;
    uint64_t shadows_size;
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
    struct device *device;
    const void *owner;
    bool sends;
    struct handle handle;
    uint64_t nonce;
    int traffic_class;
    struct list in_attempts;
    /* The caller holds it as a listener, as a connection, or both. */
    bool held_as_listener, held_as_connection, accepted;
    /* The daemon has been told to let go of it, and whether it failed to confirm that. */
    bool shut, unconfirmed;

    /* The rest belongs to the thread that posts and tests. */
    struct queue queue;
    struct request *requests;
    struct receive_request *receives;
};

/* devices.c. Called with the session's lock, like the next group. */
bool device_open(struct device *device, struct error *error);

/* ends.c */
/* Stops its traffic for good, and makes its requests fail with `why`. */
bool end_shut(struct end *end, const char *why, struct error *error);
/* False, with the reason, if its ring says that it has failed. Needs no lock. */
bool end_check(const struct end *end, struct error *error);

/* regions.c. These take the session's lock themselves. */
struct region *region_open(const struct device *device, const struct memory *memory,
                           struct error *error);
bool region_close(struct region *region, struct error *error);

/* requests.c. Unties the end's finished requests from `registration`, and returns true if an
 * unfinished one uses it. With NULL, for an end that is shut, it unties every request. No thread
 * may be testing those requests. */
bool requests_release(struct end *end, const struct registration *registration);
