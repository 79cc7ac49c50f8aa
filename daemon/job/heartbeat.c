#include "daemon/job/heartbeat.h"

void job_tell_deadline(struct job *job)
{
    if (!job->welcomed || job_is_ending(job))
        return;
    Ferry__Pulse pulse = FERRY__PULSE__INIT;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    pulse.deadline_ms = node_deadline_ms(job->node);
    reply.kind_case = FERRY__REPLY__KIND_PULSE;
    reply.pulse = &pulse;
    local_client_reply(job->client, &reply, -1);
}

void job_beat(struct job *job)
{
    struct job_clock *clock = &job->clock;
    uint64_t now = node_time_awake(job->node);
    /* A job that is making requests may simply not have come to the last answer yet. */
    bool suspended = !clock->has_spoken && job->node->platform->has_unread(job->client->channel);
    clock->has_spoken = false;
    if (clock->suspended)
        clock->left_out += now - clock->changed_at;
    if (clock->suspended || suspended)
        clock->changed_at = now;
    if (suspended && !clock->suspended)
        clock->suspended_at = now;
    clock->suspended = suspended;
    if (!suspended)
        job_tell_deadline(job);
}

uint64_t job_now(const struct job *job)
{
    return (job->clock.suspended ? job->clock.changed_at : node_time_awake(job->node)) -
           job->clock.left_out;
}

uint64_t job_ran_for(const struct job *job, uint64_t span)
{
    uint64_t running =
        job->clock.suspended ? 0 : node_time_awake(job->node) - job->clock.changed_at;
    return span < running ? span : running;
}
