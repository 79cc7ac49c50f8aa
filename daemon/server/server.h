/* Runs a node on libuv until it is told to stop: listeners, timers, signals and systemd. The
 * thread that calls it becomes the control thread. */
#pragma once

#include "daemon/server/gpu_direct.h"

/* All of it stays the caller's. */
struct server_parts {
    /* It gets what was reloaded. */
    struct settings *settings;
    /* To read the settings again on SIGHUP. */
    const struct settings_source *source;
    struct runtime_dir *runtime_dir;
    const char *state_dir;
    struct discovery *discovery;
    struct gpu_direct *gpu_direct;
    /* Readable once this process has gone, and its NICs can no longer write to a job. */
    int pidfd;
    bool maps_host_memory;
    struct error host_memory_why;
};

enum server_end {
    SERVER_FAILED,
    SERVER_STOPPED,
    /* It had no job, and has found a better fabric: discover the NICs again, and run anew. */
    SERVER_OUTGROWN,
};

enum server_end server_run(const struct server_parts *parts, struct error *why);
