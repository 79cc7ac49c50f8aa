/* A session's platform in a real process: the socket, and the thread that runs its steps. The
 * session's lock guards a monitor, which lasts as long as the process once it has started. */
#pragma once

#include "client/lib/session.h"

struct monitor {
    struct client_platform platform;
    struct session *session;
    /* Signalled after each step. */
    pthread_cond_t stepped;
    /* `pidfd` is the daemon's. Each is -1 while there is none. */
    int socket, pidfd, wake_fd;
    struct frame_reader reader;
    struct frame_writer writer;
};

/* Fills in `platform`, for the session that is about to be made with it. */
void monitor_init(struct monitor *monitor);
/* Runs the session's steps until it has a daemon, or has given up. */
bool monitor_attach(struct monitor *monitor, struct session *session, struct error *error);
/* Leaves the steps to a new thread. */
bool monitor_start(struct monitor *monitor, struct error *error);
/* Lets go of the lock until another step has run, which is within a tick. */
void monitor_wait(struct monitor *monitor);
/* Closes its descriptors. Only where its thread does not run, as in a forked child. */
void monitor_close(struct monitor *monitor);
