/* Keeps the node's lacks (lacks.h) up to date. The control thread's. */
#pragma once

#include "daemon/server/channel.h"
#include "daemon/server/runtime_dir.h"

struct health {
    struct channels *channels;
    const struct runtime_dir *dir;
    /* The daemon began with a mapping helper. */
    bool has_helper;

    uv_timer_t timer;
    /* While this is set, another thread owns what follows, and the loop may not end. */
    bool running;
    struct work_item item;
    bool pins_memory;
    struct error memory, locked_memory, disk;
};

/* The caller has set the first three fields, and closes the handle with the loop. */
void health_start(struct health *health);
void health_count_fds(struct health *health);
