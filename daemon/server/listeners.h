/* Accepts callers on the runtime directory's listening sockets. The control thread's. */
#pragma once

#include "daemon/server/channel.h"
#include "daemon/server/runtime_dir.h"

struct listeners {
    struct channels *channels;
    const struct runtime_dir *dir;
    uv_poll_t polls[LISTENERS];
    uv_timer_t pause;
};

/* The caller has set the first two fields, and closes the handles with the loop. */
void listeners_start(struct listeners *listeners);
void listeners_stop(struct listeners *listeners);
