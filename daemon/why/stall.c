#include "daemon/why/stall.h"

#include "daemon/conn/waits.h"
#include "daemon/why/tell.h"
#include "daemon/why/waiting.h"
#include "daemon/why/walk.h"

static void sample(struct job *job)
{
    uint64_t moved_at = job_moved_at(job), quiet = moved_at - job->stall.moved_at;
    bool moved = false, lacks_a_peer = false;
    LIST_EACH (struct connection, connection, &job->connections, in_job) {
        moved |= waits_has_moved_since_sample(connection);
        lacks_a_peer |= waits_lost_its_peer(connection);
        waits_sample(connection);
    }
    job->stall.moved_at = moved_at;
    job->stall.is_waiting = !moved && job_stalled_for(job) > 0;
    if (!moved || job_is_ending(job))
        return;
    if (job->stall.reported)
        tell_that_stall_is_over(job, quiet);
    /* It has gone on without that process, as an elastic job does. */
    if (!lacks_a_peer)
        job->record.first_to_exit = (struct departure){0};
}

static bool needs_a_walk(const struct job *job)
{
    uint64_t limit = job->node->settings.waits.stall, now = node_now(job->node);
    return limit && !job->stall.reported && !job->clock.suspended && !job_is_ending(job) &&
           now >= job->stall.walk_at && now - job->stall.moved_at >= limit &&
           job_stalled_for(job) >= limit;
}

uint64_t stalls_watch(struct node *node)
{
    uint64_t now = node_now(node), period = node->settings.waits.window / WAIT_SAMPLES;
    if (now < node->sampled_at + period)
        return node->sampled_at + period;
    LIST_EACH (struct job, job, &node->jobs, in_node)
        sample(job);
    if (node->platform->workers_starved)
        node->starved[node->samples++ % WAIT_SAMPLES] =
            node->platform->workers_starved(node->platform);
    node->sampled_at = now;
    LIST_EACH (struct job, job, &node->jobs, in_node)
        if (needs_a_walk(job))
            walk_for_stall(job);
    return now + period;
}
