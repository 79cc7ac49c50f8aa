#include "daemon/why/tell.h"

static void send_notice(struct job *job, const Ferry__Verdict *verdict)
{
    struct error text;
    error_set(&text, ERROR_NONE, "this job is waiting: %s. %s", verdict->summary,
              verdict->next_step);
    Ferry__Notice notice = FERRY__NOTICE__INIT;
    Ferry__Reply reply = FERRY__REPLY__INIT;
    notice.text = text.text;
    reply.kind_case = FERRY__REPLY__KIND_NOTICE;
    reply.notice = &notice;
    local_client_reply(job->client, &reply, -1);
}

void tell_of_stall(struct job *job, const Ferry__Verdict *verdict)
{
    if (job->stall.reported || job_is_ending(job) || !job->welcomed)
        return;
    struct event_subject subject = job_subject(job, ERROR_NONE);
    job->stall.reported = true;
    job->record.stalls++;
    job->node->totals.stalls++;
    job->record.verdict = scratch_keep(&job->record.verdict_memory, &verdict->base);
    job_note_change(job);
    events_add(job->node, EVENT_STALL, &subject, "%s", verdict->summary);
    if (job->version >= 2)
        send_notice(job, verdict);
}

void tell_that_stall_is_over(struct job *job, uint64_t length)
{
    struct event_subject subject = job_subject(job, ERROR_NONE);
    job->stall.reported = false;
    job_note_change(job);
    events_add(job->node, EVENT_STALL_OVER, &subject, "messages move again, after %.1f s",
               (double)length / SECOND);
}
