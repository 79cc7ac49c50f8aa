/* A process's link to the daemon, and all that it has asked the daemon to hold.
 *
 * Callers state what should exist. One thread of the session's, the monitor, does all the talking,
 * and says it all again to each new daemon. A session lasts as long as the process. `lock` guards
 * everything here, and each function but session_open is called with it held. */
#pragma once

#include <pthread.h>

#include "client/lib/attach.h"

/* In the order in which a daemon must hear of them. */
enum object_kind {
    OBJECT_DEVICE,
    OBJECT_REGION,
    OBJECT_END,
    OBJECT_KINDS,
};

struct object;

struct object_ops {
    enum object_kind kind;
    /* Queues the request for its present state. False, with errno set, if it cannot. */
    bool (*tell)(struct object *object, struct frame_writer *writer);
    /* The daemon does not hold it, and will not. May be NULL. */
    void (*lose)(struct object *object, const struct error *error);
};

struct object {
    const struct object_ops *ops;
    uint32_t id;
    bool closing;
    /* The daemon's answer to the present state, once it has come. */
    bool answered, use_shadow, refused;
    struct error *refusal;
    /* Some daemon has held it. */
    bool accepted;

    struct list in_kind;
    /* In `untold`, then in `unanswered`. */
    struct list in_queue;
};

struct session {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct attach_options options;
    /* The first daemon's NICs are the job's for good, and may be read without the lock. */
    struct daemon_info first;
    /* The present daemon's. */
    uint64_t incarnation;
    uint8_t ip[16];
    uint16_t port;
    uint32_t deadline_ms;

    struct list objects[OBJECT_KINDS], untold, unanswered;
    uint32_t last_id;
    /* Set while the daemon has been away for longer than the deadline, or refuses the job. */
    bool lost;
    struct error lost_why;
    /* No daemon holds anything of ours, so nothing can touch the job's memory. */
    bool released;

    int wake_fd;
    /* The monitor's. */
    struct attachment attachment;
    struct daemon_info latest;
};

/* Waits up to `timeout_ms` for a daemon. */
struct session *session_open(const struct attach_options *options, uint64_t timeout_ms,
                             struct error *error);
/* In a forked child, without the lock: lets go of the parent's socket. */
void session_disown(struct session *session);

void session_add(struct session *session, struct object *object, const struct object_ops *ops);
/* Waits for the daemon's answer, letting go of the lock meanwhile. False if it is a refusal. */
bool session_await(struct session *session, struct object *object, struct error *error);
/* Has the daemon let go of it, waits for that, and forgets it. False if that cannot be confirmed.
 */
bool session_close(struct session *session, struct object *object, struct error *error);
/* For an object that the daemon does not hold. */
void session_forget(struct object *object);

/* For the monitor, whose argument is the session. */
void session_adopt(struct session *session, const struct daemon_info *daemon);
void *monitor_run(void *argument);
void object_settle(struct object *object, const struct error *refusal);
