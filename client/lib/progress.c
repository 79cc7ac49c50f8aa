#include "client/lib/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/version.h"

struct membership *progress_join(struct progress *progress, uint64_t communicator, unsigned rank,
                                 unsigned ranks)
{
    struct membership *membership = malloc(sizeof *membership);
    if (!membership)
        return NULL;
    *membership = (struct membership){.progress = progress,
                                      .communicator = communicator,
                                      .rank = rank,
                                      .ranks = ranks,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .used_in = progress->round};
    list_append(&progress->memberships, &membership->in_progress);
    progress->changed = true;
    return membership;
}

void progress_leave(struct membership *membership)
{
    membership->progress->changed = true;
    list_remove(&membership->in_progress);
    free(membership);
}

int progress_rank_in(const struct progress *progress, uint64_t communicator)
{
    int rank = -1;
    unsigned found = 0;
    LIST_EACH (struct membership, membership, &progress->memberships, in_progress)
        if (membership->communicator == communicator && !found++)
            rank = (int)membership->rank;
    return found == 1 ? rank : -1;
}

static uint32_t mix(uint32_t digest, uint64_t value)
{
    uint64_t product = (value ^ (uint64_t)digest << 32) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return (uint32_t)(product >> 32 ^ product);
}

/* The last place stands for any kinds beyond the others. */
static struct call_kind *kind_of(struct membership *membership, const char *name)
{
    struct call_kind *kind = membership->kinds;
    while (kind->count && kind < membership->kinds + CALL_KINDS_MAX - 1 &&
           strncmp(kind->name, name, sizeof kind->name - 1) != 0)
        kind++;
    if (!kind->count) {
        snprintf(kind->name, sizeof kind->name, "%s", name);
        for (const char *at = kind->name; *at; at++)
            kind->digest = mix(kind->digest, (uint8_t)*at);
    }
    return kind;
}

static void finish_call(struct membership *membership, bool in_exchange)
{
    struct progress *progress = membership->progress;
    membership->in_exchange = in_exchange;
    membership->used_in = atomic_load_explicit(&progress->round, memory_order_relaxed);
    pthread_mutex_unlock(&membership->lock);
    atomic_store_explicit(&progress->changed, true, memory_order_release);
}

void progress_note_collective(struct membership *membership, const char *name, uint64_t bytes,
                              int root)
{
    pthread_mutex_lock(&membership->lock);
    struct call_kind *kind = kind_of(membership, name);
    membership->digest = mix(mix(membership->digest, bytes), (uint64_t)root << 32 | kind->digest);
    membership->recent[membership->calls++ % CALLS_KEPT] =
        (struct call){kind, ++kind->count, bytes, membership->digest};
    finish_call(membership, false);
}

void progress_note_exchange(struct membership *membership)
{
    pthread_mutex_lock(&membership->lock);
    finish_call(membership, true);
}

struct membership_message {
    Ferry__Membership message;
    Ferry__Call *list[CALLS_KEPT], calls[CALLS_KEPT];
    unsigned used_in;
};

static void describe(const struct membership *membership, struct membership_message *out)
{
    Ferry__Membership *message = &out->message;
    ferry__membership__init(message);
    out->used_in = membership->used_in;
    message->communicator = membership->communicator;
    message->rank = membership->rank;
    message->ranks = membership->ranks;
    message->calls = membership->calls;
    message->in_exchange = membership->in_exchange;
    message->recent = out->list;
    message->n_recent = membership->calls < CALLS_KEPT ? membership->calls : CALLS_KEPT;
    for (size_t i = 0; i < message->n_recent; i++) {
        const struct call *call =
            &membership->recent[(membership->calls - message->n_recent + i) % CALLS_KEPT];
        ferry__call__init(out->list[i] = &out->calls[i]);
        out->calls[i].name = (char *)call->kind->name;
        out->calls[i].number = call->number;
        out->calls[i].bytes = call->bytes;
        out->calls[i].digest = call->digest;
    }
}

static struct membership_message *least_recent(struct membership_message *messages)
{
    struct membership_message *least = messages;
    for (unsigned i = 1; i < MEMBERSHIPS_TOLD_MAX; i++)
        least = messages[i].used_in < least->used_in ? &messages[i] : least;
    return least;
}

void progress_tell(struct progress *progress, struct client_platform *platform)
{
    if (!atomic_exchange(&progress->changed, false))
        return;
    struct membership_message messages[MEMBERSHIPS_TOLD_MAX];
    Ferry__Membership *list[MEMBERSHIPS_TOLD_MAX];
    Ferry__Progress message = FERRY__PROGRESS__INIT;
    LIST_EACH (struct membership, membership, &progress->memberships, in_progress) {
        bool has_room = message.n_memberships < MEMBERSHIPS_TOLD_MAX;
        struct membership_message *place =
            has_room ? &messages[message.n_memberships] : least_recent(messages);
        if (has_room)
            list[message.n_memberships++] = &place->message;
        pthread_mutex_lock(&membership->lock);
        if (has_room || membership->used_in >= place->used_in)
            describe(membership, place);
        pthread_mutex_unlock(&membership->lock);
    }
    progress->round++;
    message.memberships = list;
    Ferry__Request request = FERRY__REQUEST__INIT;
    request.kind_case = FERRY__REQUEST__KIND_PROGRESS;
    request.progress = &message;
    if (platform->send(platform, &request, NULL, 0) != SENT)
        progress->changed = true;
}
