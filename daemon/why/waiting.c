#include "daemon/why/waiting.h"

#include "daemon/conn/waits.h"

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

uint64_t stuck_after(const struct node *node)
{
    uint64_t half = node->settings.waits.window / 2, stall = node->settings.waits.stall;
    return stall && stall < half ? stall : half;
}

uint64_t job_moved_at(const struct job *job)
{
    uint64_t at = job->stall.moved_at, now = node_now(job->node);
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        if (waits_has_moved_since_sample(connection))
            at = later(at, later(job->node->sampled_at, SHARED_GET(connection->counters.moved_at)));
    return at < now ? at : now;
}

uint64_t job_stalled_for(const struct job *job)
{
    uint64_t moved_at = job_moved_at(job), quiet = node_now(job->node) - moved_at, longest = 0;
    LIST_EACH (struct connection, connection, &job->connections, in_job)
        longest = later(longest, waits_now(connection));
    return longest < quiet ? longest : quiet;
}

uint64_t workers_starved_lately(const struct node *node)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < WAIT_SAMPLES; i++)
        sum += node->starved[i];
    return sum;
}
