#include "daemon/job/share.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/job/step.h"

/* There is one for each name that the settings have ever capped, and it lasts as the node does. */
struct named_cap {
    struct list in_node;
    bool of_class;
    char name[64];
    struct cap cap;
};

struct review {
    struct identity identity;
    struct member_list members;
    bool is_member;
    void (*then)(struct job *job);
};

static int find_share(const struct share_list *list, const char *name)
{
    for (unsigned i = 0; i < list->count; i++)
        if (strcasecmp(list->entries[i].name, name) == 0)
            return (int)i;
    return -1;
}

static int find_user(const struct share_list *list, const struct job *job)
{
    char uid[16];
    snprintf(uid, sizeof uid, "%u", job->owner.uid);
    int by_name = find_share(list, job->record.identity.user);
    return by_name >= 0 ? by_name : find_share(list, uid);
}

/* As the settings spell it, or NULL if they do not know it. */
static const char *find_class(const struct settings *settings, const char *name)
{
    const struct member_list *members = &settings->shares.members;
    int weighted = find_share(&settings->shares.classes, name);
    int capped = find_share(&settings->shares.class_caps, name);
    if (weighted >= 0)
        return settings->shares.classes.entries[weighted].name;
    if (capped >= 0)
        return settings->shares.class_caps.entries[capped].name;
    for (unsigned i = 0; i < members->count; i++)
        if (strcasecmp(members->entries[i].job_class, name) == 0)
            return members->entries[i].job_class;
    return "";
}

static struct cap *cap_named(struct node *node, bool of_class, const char *name)
{
    LIST_EACH (struct named_cap, named, &node->caps, in_node)
        if (named->of_class == of_class && strcmp(named->name, name) == 0)
            return &named->cap;
    struct named_cap *named = NEW(struct named_cap);
    named->of_class = of_class;
    snprintf(named->name, sizeof named->name, "%s", name);
    list_append(&node->caps, &named->in_node);
    return &named->cap;
}

static void apply_cap(struct job *job, bool of_class, const struct share_list *list, int index)
{
    struct cap *cap = index < 0 ? NULL : cap_named(job->node, of_class, list->entries[index].name);
    if (cap && cap->rate != list->entries[index].amount) {
        cap->rate = list->entries[index].amount;
        /* A debt at the old rate could hold its jobs for hours. */
        cap->paid_at[0] = cap->paid_at[1] = 0;
    }
    job->job_ctx->caps[of_class] = cap;
    if (cap && (!job->record.cap || cap->rate < job->record.cap))
        job->record.cap = cap->rate;
}

void share_apply(struct job *job)
{
    const struct settings *settings = &job->node->settings;
    const struct share_list *classes = &settings->shares.classes, *users = &settings->shares.users;
    const struct share_list *class_caps = &settings->shares.class_caps,
                            *user_caps = &settings->shares.user_caps;
    struct job_record *record = &job->record;
    const char *job_class = job->is_in_class ? find_class(settings, job->job_class) : "";
    snprintf(record->job_class, sizeof record->job_class, "%s", job_class);
    job->job_ctx->max_message = (unsigned)settings->limits.message_size;
    if (job->is_gauge) {
        job->job_ctx->weight = record->weight = 1;
        return;
    }
    int by_class = find_share(classes, record->job_class), by_user = find_user(users, job);
    job->job_ctx->weight = record->weight =
        by_class >= 0  ? (unsigned)classes->entries[by_class].amount
        : by_user >= 0 ? (unsigned)users->entries[by_user].amount
                       : 1;
    record->cap = 0;
    apply_cap(job, false, user_caps, find_user(user_caps, job));
    apply_cap(job, true, class_caps, find_share(class_caps, record->job_class));
    job->job_ctx->is_gated = record->cap || classes->count || users->count;
}

static bool names_user(const char *member, const struct identity *identity, uid_t uid)
{
    char number[16];
    snprintf(number, sizeof number, "%u", uid);
    return *member == '@' ? identity_is_in_group(uid, member + 1)
                          : strcmp(member, identity->user) == 0 || strcmp(member, number) == 0;
}

static void look_up(struct job *job)
{
    struct review *review = job->task;
    if (!*review->identity.user)
        identity_read(&review->identity, job->owner.pid, job->owner.uid);
    review->is_member = !review->members.count;
    for (unsigned i = 0; i < review->members.count && !review->is_member; i++)
        review->is_member =
            names_user(review->members.entries[i].member, &review->identity, job->owner.uid);
}

static void finish_review(struct job *job)
{
    struct review *review = job->task;
    void (*then)(struct job *) = review->then;
    job->record.identity = review->identity;
    job->is_in_class = review->is_member;
    free(review);
    share_apply(job);
    if (then)
        then(job);
}

void share_review(struct job *job, void (*then)(struct job *job))
{
    const struct member_list *all = &job->node->settings.shares.members;
    struct review *review = job->task = NEW(struct review);
    review->identity = job->record.identity;
    review->then = then;
    for (unsigned i = 0; i < all->count; i++)
        if (strcasecmp(all->entries[i].job_class, job->job_class) == 0)
            review->members.entries[review->members.count++] = all->entries[i];
    job->needs_review = false;
    job_offload(job, look_up, finish_review);
}

bool share_explain_class(const struct job *job, struct error *why)
{
    if (!*job->job_class || *job->record.job_class)
        return false;
    if (job->is_in_class)
        error_set(why, ERROR_NONE,
                  "FERRY_CLASS=%s is ignored: this node has no such class (shares.classes)",
                  job->job_class);
    else
        error_set(why, ERROR_NONE,
                  "FERRY_CLASS=%s is ignored: user %s may not use that class (shares.members)",
                  job->job_class, job->record.identity.user);
    return true;
}

void shares_free_caps(struct node *node)
{
    while (!list_is_empty(&node->caps))
        free(LIST_POP(&node->caps, struct named_cap, in_node));
}
