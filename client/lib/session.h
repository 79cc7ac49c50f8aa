/* All that a process has asked the daemon to hold, and how long it has waited.
 *
 * Callers state what should exist. conversation.h does the talking, and says it all again to each
 * new daemon. Nothing here blocks. `lock` guards everything, and each function is called with it.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/lib/attach.h"
#include "client/lib/progress.h"

/* In the order in which a daemon must hear of them. */
enum object_kind {
    OBJECT_DEVICE,
    OBJECT_REGION,
    OBJECT_LISTENER,
    OBJECT_END,
    OBJECT_KINDS,
};

struct object;

struct object_ops {
    enum object_kind kind;
    /* A daemon that speaks an older protocol is not told of it. */
    uint32_t since_version;
    /* Sends the request for its present state. */
    enum send_result (*tell)(struct object *object, struct client_platform *platform);
    /* The daemon asks for a shadow. True if there now is one to tell it of. May be NULL. */
    bool (*take_shadow)(struct object *object, struct error *error);
    /* The daemon does not hold it, and will not. May be NULL. */
    void (*lose)(struct object *object, const struct error *error);
    /* May be NULL. */
    void (*free)(struct object *object);
};

struct object {
    const struct object_ops *ops;
    uint32_t id;
    /* A daemon that may still be alive has heard of it. */
    bool told;
    /* Some daemon has held it. These two may be read without the lock. */
    atomic_bool accepted, refused;
    struct error *refusal;
    uint64_t asked_at;

    /* It is freed once the daemon has let go of it, and so has its owner. */
    bool closing, gone, dropped;
    /* Closes are numbered in the order of asking. */
    uint64_t close_number;

    struct list in_kind, in_closing, in_unsafe;
    /* In `untold`, then in `unanswered`; for a close, in `unconfirmed` and perhaps `stopped`. */
    struct list in_queue;
};

enum session_state {
    SESSION_CALLING,
    SESSION_GREETING,
    SESSION_ATTACHED,
    /* The socket has closed, but until its process has exited a daemon may write to memory. */
    SESSION_PARTING,
    /* There never was a daemon. */
    SESSION_FAILED,
};

enum {
    /* The clock must be read this often, because a much longer gap is taken for a suspension. */
    SESSION_TICK_MS = 200
};

struct session {
    pthread_mutex_t lock;
    struct client_platform *platform;
    struct attach_options options;
    /* The first daemon's NICs are the job's for good, and may be read without the lock. */
    struct daemon_info first;
    /* The present daemon, or the last one. */
    struct daemon_info latest;
    /* It stages GPU memory. May be read without the lock. */
    atomic_bool stages;

    /* Milliseconds for which the process has been running. Every wait is timed by this. */
    uint64_t clock, ticked_at;
    /* When the daemon last spoke, when it last answered, and when it went away. */
    uint64_t heard_at, answered_at, parted_at;
    /* When it was last called, and when to call again. */
    uint64_t called_at, call_at;
    enum session_state state;
    /* Set while the daemon has been away for longer than the deadline, or refuses the job. */
    bool lost;
    struct error lost_why;

    struct list objects[OBJECT_KINDS], untold, unanswered, unconfirmed, stopped;
    uint32_t last_id;
    bool replaying;
    struct progress progress;

    /* Objects that are not yet gone, and those of them through which memory may yet be touched. */
    struct list closing, unsafe;
    uint64_t last_close;
    /* Callers that wait for closes, and how long they have waited of late. */
    unsigned close_waiters;
    uint64_t close_waited;
};

void session_init(struct session *session, struct client_platform *platform,
                  const struct attach_options *options);
/* Frees every object, without a word to the daemon. */
void session_finish(struct session *session);
void session_tick(struct session *session);

void session_add(struct session *session, struct object *object, const struct object_ops *ops);
/* What was refused once may be granted now. */
void session_ask_again(struct session *session, struct object *object);
/* The daemon has accepted it or refused it, or has taken too long. */
bool session_has_verdict(const struct session *session, const struct object *object);
/* Once there is a verdict. */
bool session_check(const struct object *object, struct error *error);

/* Has the daemon let go of it. `unsafe` if until then the daemon may touch the job's memory. */
void session_close(struct session *session, struct object *object, bool unsafe);
/* Its owner has closed it, and is done with it. */
void session_drop(struct object *object);
/* These two are about the closes up to number `last`. All callers draw on one allowance of time,
 * and only one that `needs_safety` may use all of it. */
bool session_awaits_closes(const struct session *session, uint64_t last, bool needs_safety);
bool session_closes_are_safe(const struct session *session, uint64_t last, struct error *error);

/* For conversation.c. */
void object_accept(struct session *session, struct object *object);
void object_refuse(struct object *object, const struct error *why);
/* May free it. */
void object_end(struct object *object);
/* No daemon holds anything any more. */
void session_release(struct session *session);
/* No daemon will answer in time. */
void session_lose(struct session *session, const struct error *why);
/* A new daemon is to hear everything. */
void session_replay(struct session *session);
