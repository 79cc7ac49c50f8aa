/* Runs a node on libuv until it is told to stop: listeners, timers, signals and systemd. The
 * thread that calls it becomes the control thread. */
#pragma once

#include "daemon/control/gpu_trial.h"
#include "daemon/control/runtime_dir.h"

/* All of it stays the caller's. */
struct server_parts {
    const struct settings *settings;
    /* To read the settings again on SIGHUP. */
    const struct settings_source *source;
    struct runtime_dir *runtime_dir;
    const struct discovery *discovery;
    const struct gpu_trial *gpu_trial;
    bool maps_host_memory;
    struct reason host_memory_why;
};

bool server_run(const struct server_parts *parts, struct reason *why);
