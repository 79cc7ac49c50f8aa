#include "daemon/conn/deadline.h"

#include "daemon/job/heartbeat.h"

#define PROBE_DEADLINE (8 * SECOND)

uint64_t deadline_length(const struct connection *connection)
{
    return connection->probe ? PROBE_DEADLINE : connection->node->settings.peers.deadline;
}

static uint64_t used(const struct connection *connection)
{
    return job_now(connection->job) - connection->recovery.since;
}

static void use_at_least(struct connection *connection, uint64_t time)
{
    if (!connection->recovery.timed || used(connection) < time)
        connection->recovery.since = job_now(connection->job) - time;
    connection->recovery.timed = true;
}

void deadline_start(struct connection *connection, uint64_t age)
{
    uint64_t most = deadline_length(connection);
    use_at_least(connection, job_ran_for(connection->job, age < most ? age : most));
}

enum deadline_state deadline_check(struct connection *connection)
{
    uint64_t time = used(connection), length = deadline_length(connection);
    if (connection->ring && !connection_is_working(connection))
        SHARED_SET(connection->ring->deadline_used_ms, (uint32_t)(time / MILLISECOND));
    if (time <= length)
        return DEADLINE_RUNNING;
    return time <= length + DEADLINE_GRACE && !connection->probe ? DEADLINE_IN_GRACE
                                                                 : DEADLINE_PASSED;
}

void deadline_resume(struct connection *connection)
{
    uint64_t time = SHARED_GET(connection->ring->deadline_used_ms) * MILLISECOND;
    uint64_t most = deadline_length(connection) - connection_last_chance(connection);
    use_at_least(connection, time < most ? time : most);
}

void deadline_forget(struct connection *connection)
{
    SHARED_SET(connection->ring->deadline_used_ms, 0);
}
