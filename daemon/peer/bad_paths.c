#include "daemon/peer/bad_paths.h"

#include <stdlib.h>

#include "daemon/base/alloc.h"

struct bad_path *bad_paths_find(struct peer *peer, unsigned nic, uint64_t guid, unsigned port)
{
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer)
        if (path->nic == nic && path->remote.guid == guid && path->remote.port == port)
            return path;
    return NULL;
}

void bad_paths_add(struct peer *peer, unsigned nic, const struct rail *remote, bool has_failed)
{
    unsigned count = 0;
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer)
        count++;
    struct bad_path *path = bad_paths_find(peer, nic, remote->guid, remote->port);
    if (path)
        path->has_failed |= has_failed;
    if (path || count >= NICS_MAX)
        return;
    path = NEW(struct bad_path);
    path->has_failed = has_failed;
    path->nic = nic;
    path->remote = *remote;
    list_append(&peer->bad_paths, &path->in_peer);
}

void bad_path_free(struct bad_path *path)
{
    list_remove(&path->in_peer);
    free(path);
}

void bad_paths_forget(struct peer *peer)
{
    LIST_EACH (struct bad_path, path, &peer->bad_paths, in_peer)
        bad_path_free(path);
}
