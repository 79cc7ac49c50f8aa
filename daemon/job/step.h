/* Serving one request of a job: waiting for what it needs, and answering it. */
#pragma once

#include "daemon/job/job.h"

/* Each begins a step. No request is read until `then` has run and has begun no further step. */
void job_offload(struct job *job, void (*work)(struct job *), void (*then)(struct job *));
/* Waits for job->completion. */
void job_await(struct job *job, void (*then)(struct job *));
void job_pause(struct job *job, bool paused);
void job_prepare_steps(struct job *job);

/* These answer the request with that id, unless the job is ending. */
void job_accept(struct job *job, uint32_t id);
void job_refuse(struct job *job, uint32_t id, const struct error *cause);
/* Host memory cannot be mapped, but a bounce buffer will do. */
void job_ask_for_bounce(struct job *job, uint32_t id, const struct error *why);
/* An End that closes touches no buffer any more, though it is not yet gone. */
void job_confirm_stopped(struct job *job, uint32_t id);
/* Answers a Release, or an End that closes. */
void job_confirm_gone(struct job *job, uint32_t id);
