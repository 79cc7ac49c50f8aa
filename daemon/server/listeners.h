/* Accepts callers and data streams. The control thread's. */
#pragma once

#include "daemon/server/channel.h"
#include "daemon/server/runtime_dir.h"

struct listeners {
    struct channels *channels;
    const struct runtime_dir *dir;
    /* The runtime directory's, and then those of TCP NICs that the peer listener misses. */
    int sockets[LISTENERS + NICS_MAX], count;
    uv_poll_t polls[LISTENERS + NICS_MAX];
    uv_timer_t pause;
};

/* The caller has set the first two fields. Call it before any worker starts. */
bool listeners_open(struct listeners *listeners, struct error *why);
/* The caller closes the handles with the loop, and then calls listeners_close. */
void listeners_start(struct listeners *listeners);
void listeners_stop(struct listeners *listeners);
void listeners_close(struct listeners *listeners);
