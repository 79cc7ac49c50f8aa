#include "daemon/conn/linger.h"

#include "daemon/engine/msg/positions.h"

static bool must_stay(const struct connection *connection)
{
    return connection->sends && connection->ring && !connection->teardown &&
           !connection->node->stopping && ring_owes_only_released_sends(connection->ring) &&
           !(connection->epoch && connection->epoch->awaits_job);
}

void linger_check(struct connection *connection)
{
    if (!connection->lingers_for || must_stay(connection))
        return;
    connection->job->lingering--;
    connection_close(connection, connection->lingers_for);
    connection->lingers_for = NULL;
}

void linger_and_close(struct connection *connection, const char *why)
{
    if (connection->lingers_for) {
        linger_check(connection);
    } else if (must_stay(connection)) {
        connection->lingers_for = why;
        connection->job->lingering++;
        connection_wake(connection);
        job_wake(connection->job);
    } else {
        connection_close(connection, why);
    }
}
