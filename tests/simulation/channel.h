/* Streams of messages between daemons, and between a daemon and its callers. */
#pragma once

#include "common/list.h"
#include "daemon/node/platform.h"
#include "tests/simulation/world.h"

/* One end. Both last until the next seed. */
struct channel {
    struct channel *other;
    struct list in_owner, inbox;
    /* Set to fire when there is something to take. */
    struct timer *reader;
    /* A daemon's end, and whom it serves there. */
    struct machine *machine;
    struct peer *peer;
    struct local_client *client;
    bool paused, closed;
};

/* A message, or with no bytes the news that the other end is gone. */
struct parcel {
    struct list in_inbox;
    uint64_t due;
    /* The files that come with it: a memfd of this memory, and a doorbell if not 0. */
    void *memory;
    int doorbell;
    bool is_last;
    size_t size;
    uint8_t bytes[];
};

struct channel *channel_pair(void);
/* Returns NULL if the other end has closed. */
struct parcel *channel_put(struct channel *channel, const ProtobufCMessage *message);
/* The next parcel, if it has arrived. It stays valid until the next seed. */
struct parcel *channel_take(struct channel *channel);
ProtobufCMessage *parcel_open(const struct parcel *parcel, const ProtobufCMessageDescriptor *type);
void channel_close(struct channel *channel);
/* Loses some of what is on its way. Each end learns of it in its own time. */
void channel_reset(struct channel *channel);
