/* Connections with daemons that speak only peer protocol 1. Those know TCP only through libfabric,
 * and EFA only through the fabric efa. Either is opened when the first of them turns up.
 * proto/records_v1.h has their message format. */
#pragma once

#include "daemon/conn/connection.h"

static inline bool connection_is_legacy(const struct connection *connection)
{
    return connection->peer_version < 2;
}

/* The name of the back end that the connection's links would use. NULL while that is being loaded,
 * and if it cannot be, which fails the connection. */
const char *legacy_backend(struct connection *connection);
