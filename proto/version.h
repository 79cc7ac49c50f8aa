/* Protocol versions. Each side states the range that it speaks, and both use the highest in common.
 * An OLDEST never rises in the daemon: images are old and nodes are new. */
#pragma once

#include <stdint.h>

enum {
    /* Plugin and daemon: client.proto and ring.h. Version 2 adds Listener, truncates a send to
     * its receive, releases sends of which the plugin keeps a copy, and adds Progress and Notice.
     */
    CLIENT_VERSION_OLDEST = 1,
    CLIENT_VERSION = 2,
    /* Daemon and daemon: peer.proto, records.h and stream.h. Version 2 has a TCP fabric of its
     * own, walks, and what records_v1.h says that version 1 lacks. */
    PEER_VERSION_OLDEST = 1,
    PEER_VERSION = 2,
    /* In one Progress. */
    MEMBERSHIPS_TOLD_MAX = 32,
};

/* 0 if there is none. */
static inline uint32_t version_agree(uint32_t oldest, uint32_t newest, uint32_t their_oldest,
                                     uint32_t their_newest)
{
    uint32_t highest = newest < their_newest ? newest : their_newest;
    return highest >= oldest && highest >= their_oldest ? highest : 0;
}
