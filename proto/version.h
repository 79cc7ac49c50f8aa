/* Protocol versions. Each side states the range that it speaks, and both use the highest in common.
 * An OLDEST never rises in the daemon: images are old and nodes are new. */
#pragma once

#include <stdint.h>

enum {
    /* Plugin and daemon: client.proto and ring.h. Version 2 adds Listener, and truncates a send to
     * its receive. */
    CLIENT_VERSION_OLDEST = 1,
    CLIENT_VERSION = 2,
    /* Daemon and daemon: peer.proto and records.h. */
    PEER_VERSION_OLDEST = 1,
    PEER_VERSION = 1,
};

/* 0 if there is none. */
static inline uint32_t version_agree(uint32_t oldest, uint32_t newest, uint32_t their_oldest,
                                     uint32_t their_newest)
{
    uint32_t highest = newest < their_newest ? newest : their_newest;
    return highest >= oldest && highest >= their_oldest ? highest : 0;
}
