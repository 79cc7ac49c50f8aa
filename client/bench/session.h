/* The plugin and connections of one run. Main thread. A call that fails ends the program.
 *
 * A run has two sides. A process plays both, or plays one and makes the same calls, in the same
 * order, as the process that plays the other. */
#pragma once

#include "client/bench/options.h"
#include "client/bench/plugin.h"

enum side {
    SIDE_FIRST = 1 << 0,
    SIDE_SECOND = 1 << 1,
    SIDE_BOTH = SIDE_FIRST | SIDE_SECOND,
};

/* A one-way connection. An end that another process holds is NULL. */
struct link {
    void *sender, *receiver;
};

struct session {
    const struct options *options;
    /* The first side's. */
    struct plan plan;
    enum side sides;
    /* To the other side's process, or -1. */
    int channel;
    struct plugin plugin;
    struct net_properties_v12 device;
    /* plan.connections from the first side to the second, one back, and plan.idle_connections. */
    struct link *forward, back, *idle;
    uint64_t idle_setup_ns;
    /* Pattern streams used so far, so that no two runs carry the same data. */
    uint64_t streams;
};

/* Registered memory. */
struct buffer {
    char *bytes;
    size_t size;
    void *comm, *region;
};

/* Takes over `channel`. */
void session_open(struct session *session, const struct options *options, enum side sides,
                  int channel);
void session_close(struct session *session);
/* Returns once the other side has called it too. */
void session_meet(const struct session *session);

struct buffer buffer_open(const struct session *session, void *comm, size_t size);
void buffer_close(const struct session *session, const struct buffer *buffer);

/* Fails unless the plugin's call succeeded. */
void require(enum net_result result, const char *call);
/* Ends a pass over all requests, as NCCL's proxy thread does. */
void yield_unless(bool progressed);
