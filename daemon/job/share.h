/* A job's class, weight and caps. */
#pragma once

#include "daemon/job/job.h"

/* A step that finds out whether the job's user may use its class, applies the settings, and then
 * calls `then`, which may be NULL. It also learns who the user is, if the job is new. */
void share_review(struct job *job, void (*then)(struct job *job));
/* Applies the settings, with what the last review found. */
void share_apply(struct job *job);
/* Says why the job does not have the class that it asked for. False if there is nothing to say. */
bool share_explain_class(const struct job *job, struct error *why);
void shares_free_caps(struct node *node);
