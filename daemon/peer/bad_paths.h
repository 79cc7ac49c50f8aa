/* Pairs of NICs that have stopped answering. New epochs avoid one until a probe gets through. */
#pragma once

#include "daemon/node/rails.h"
#include "daemon/peer/peer.h"

/* Its peer's. */
struct bad_path {
    struct list in_peer;
    unsigned nic;
    struct rail remote;
    /* If not, an answer only left it out, as when one of its NICs is down or drained. */
    bool has_failed;
    bool being_probed;
};

void bad_paths_add(struct peer *peer, unsigned nic, const struct rail *remote, bool has_failed);
struct bad_path *bad_paths_find(struct peer *peer, unsigned nic, uint64_t guid, unsigned port);
void bad_path_free(struct bad_path *path);
void bad_paths_forget(struct peer *peer);
