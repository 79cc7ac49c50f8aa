/* Where the daemon's sockets are. */
#pragma once

#include <stdlib.h>

#define DEFAULT_RUNTIME_DIR "/run/ferry"
#define DEFAULT_STATE_DIR "/var/lib/ferry"
#define ADMIN_SOCKET "admin.sock"
#define CLIENT_DIR "client"
#define CLIENT_SOCKET CLIENT_DIR "/ferry.sock"
#define CLIENT_TOPOLOGY CLIENT_DIR "/topology.xml"
#define DEFAULT_PEER_PORT 7483

static inline const char *runtime_dir_from_environment(void)
{
    const char *chosen = getenv("FERRY_RUNTIME_DIR");
    return chosen && *chosen ? chosen : DEFAULT_RUNTIME_DIR;
}

#define MAKE_A_KEY \
    "make one with `(umask 077; head -c 32 /dev/urandom | base64 >/etc/ferry/cluster.key)`"
