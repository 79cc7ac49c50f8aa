/* What a session needs from the world. monitor.c gives it on a socket and a thread, and a
 * simulation can give it instead. Each is called with the session's lock, and none blocks. */
#pragma once

#include "common/frame.h"
#include "proto/local.pb-c.h"

enum send_result {
    SENT,
    /* Nothing was taken. The platform runs another step once there is room. */
    SEND_LATER,
    /* errno says why. */
    SEND_FAILED,
};

struct client_platform {
    /* Monotonic milliseconds. */
    uint64_t (*now)(struct client_platform *platform);
    /* False, with errno set, if there are none. */
    bool (*random)(struct client_platform *platform, void *bytes, size_t size);
    /* Runs a step soon. */
    void (*wake)(struct client_platform *platform);

    /* Returns 0 or an errno. The next four are for the daemon that it reached, until hang_up. */
    int (*connect)(struct client_platform *platform);
    /* The fds stay the caller's. */
    enum send_result (*send)(struct client_platform *platform, const Ferry__Request *request,
                             const int *fds, unsigned fd_count);
    /* The reply lasts until the next call. */
    enum frame_status (*receive)(struct client_platform *platform, const Ferry__Reply **reply);
    /* True as well if there is no telling. */
    bool (*daemon_has_exited)(struct client_platform *platform);
    void (*hang_up)(struct client_platform *platform);
};
