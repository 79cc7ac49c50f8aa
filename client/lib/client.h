/* Ferry for a job: devices, connections, registered memory and requests. No NCCL types.
 *
 * Any thread may call anything, except that a connection's posts and tests come from one thread at
 * a time. Calls that fail return false and fill `error`; none blocks without a bound. A client
 * lasts as long as the process. */
#pragma once

#include <stddef.h>

#include "client/lib/attach.h"
#include "proto/handle.h"
#include "proto/order.h"
#include "proto/records.h"

#define OWN_NAME_SUFFIX "-ferry"
#define FORKED_CHILD "a forked child cannot use its parent's communicators"

struct client;
struct client_listener;
struct end;
struct membership;
struct registration;
struct request;

/* A NIC, or several used together. It never changes. */
struct device_info {
    char name[256];
    /* One that no NIC has under NCCL's own verbs code. */
    char own_name[256];
    const char *pci_path;
    uint64_t guid;
    unsigned port, speed_mbps;
    enum write_order order;
    Ferry__GpuWay gpu_way;
    /* It reaches GPU memory by another route than host memory, so a flush is always needed. */
    bool data_direct;
    unsigned member_count, members[RAILS_MAX];
};

struct client *client_open(const struct attach_options *options, struct error *error);
/* As for pthread_atfork. The child is left with no descriptor of the client's. There, every call on
 * an inherited listener, end, registration or request fails, and no other may be made. */
void client_before_fork(struct client *client);
void client_after_fork(struct client *client, bool in_child);
bool client_is_inherited(const struct client *client);
/* What the first daemon said. It lasts as long as the client. */
const struct daemon_info *client_daemon(const struct client *client);
/* The most demanding protocol that the job may use. Set it before the first connection. */
void client_set_order(struct client *client, enum write_order order);

unsigned client_device_count(struct client *client);
/* NULL if there is no such device. */
const struct device_info *client_device(struct client *client, unsigned index);
bool client_join_devices(struct client *client, const int *members, int count, unsigned *index,
                         struct error *error);
/* From now on only the NICs count. The joined devices still serve, until another is asked for. */
void client_forget_joins(struct client *client);

/* The process is a rank of this communicator, until client_leave. NULL if memory ran out. Its calls
 * are then counted through progress.h. */
struct membership *client_join(struct client *client, uint64_t communicator, unsigned rank,
                               unsigned ranks);
void client_leave(struct membership *membership);
/* The process is exiting of its own accord. */
void client_note_exit(struct client *client, int status);

/* Marks a listener or an end, and what comes of it, for client_reclaim. It may be NULL. */
struct owner {
    /* NCCL's hash. */
    uint64_t communicator;
};

bool client_listen(struct client *client, unsigned device, const struct owner *owner,
                   struct handle *handle, struct client_listener **listener, struct error *error);
/* These two leave the end NULL until it is connected. connect keeps its state in the handle. */
bool client_connect(struct client *client, unsigned device, const struct owner *owner,
                    int traffic_class, struct handle *handle, struct end **sender,
                    struct error *error);
bool client_accept(struct client_listener *listener, struct end **receiver, struct error *error);

/* Closing and deregistering wait for the daemon for less than 3 s in all, however many calls they
 * take. They fail only if it may still use the buffer of an unfinished request, and even then the
 * thing is closed. */
bool client_close_listener(struct client_listener *listener, struct error *error);
bool client_close(struct end *end, struct error *error);
/* Closes and deregisters all that `owner` has left. */
bool client_reclaim(struct client *client, const struct owner *owner, struct error *error);

struct memory {
    void *address;
    size_t size;
    bool on_gpu;
    /* -1 if there is none. It stays the caller's. */
    int dmabuf_fd;
    uint64_t dmabuf_offset;
};

/* A registration serves every connection of the client. Host memory must stay mapped until it is
 * deregistered, or until `end` is closed. */
bool client_register(struct end *end, const struct memory *memory,
                     struct registration **registration, struct error *error);
/* Fails the connections of unfinished requests that use it. If this returns true, nothing touches
 * the memory through this registration any more. */
bool client_deregister(struct registration *registration, struct error *error);

struct buffer {
    void *address;
    size_t size;
    int tag;
    struct registration *registration;
};

/* A NULL request means "try again", or for a flush, "done already". */
bool client_send(struct end *sender, const struct buffer *message, struct request **request,
                 struct error *error);
bool client_receive(struct end *receiver, const struct buffer *buffers, unsigned count,
                    struct request **request, struct error *error);
bool client_flush(struct end *receiver, const struct buffer *buffers, unsigned count,
                  struct request **request, struct error *error);
/* Once it is done, the request is gone. `sizes` may be NULL. */
bool client_test(struct request *request, bool *done, int *sizes, struct error *error);

/* These are for whoever posts on the end. The purpose holds for what is posted afterwards. */
void client_set_purpose(struct end *end, enum ring_purpose purpose);
/* False if it has failed. */
bool client_check(const struct end *end, struct error *error);
/* Those of its device. Add to them atomically. */
struct one_sided_counts *client_one_sided_counts(const struct end *end);
/* Some request that uses it has not been tested to its end. */
bool client_is_using(const struct registration *registration);
