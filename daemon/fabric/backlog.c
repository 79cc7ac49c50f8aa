#include "daemon/fabric/backlog.h"

#include <stdlib.h>
#include <string.h>

#include "common/list.h"
#include "daemon/base/alloc.h"

struct backlog_error {
    struct backlog_error *next;
    char text[];
};

/* Keeps the place of an event that was taken back. */
static const struct fabric_event withdrawn = {.kind = FABRIC_BROKEN, .error = NULL};

static struct fabric_event *event_at(const struct backlog *backlog, uint64_t position)
{
    return &backlog->ring[position & (backlog->size - 1)];
}

static struct backlog_error *error_of(const struct fabric_event *event)
{
    return CONTAINER_OF(event->error, struct backlog_error, text);
}

static void grow(struct backlog *backlog)
{
    struct backlog old = *backlog;
    backlog->size = old.size ? 2 * old.size : 64;
    backlog->ring = alloc_zeroed(backlog->size, sizeof *backlog->ring);
    for (size_t i = 0; i < old.size; i++)
        *event_at(backlog, old.taken + i) = *event_at(&old, old.taken + i);
    free(old.ring);
}

void backlog_add(struct backlog *backlog, struct fabric_event event)
{
    if (backlog_count(backlog) == backlog->size)
        grow(backlog);
    *event_at(backlog, backlog->added++) = event;
}

void backlog_add_done(struct backlog *backlog, void *context, bool failed)
{
    backlog_add(backlog,
                (struct fabric_event){.kind = FABRIC_DONE, .context = context, .failed = failed});
}

void backlog_break(struct backlog *backlog, struct link_health *link,
                   const struct link_failure *failure)
{
    if (link->broken)
        return;
    link->broken = true;
    link->position = backlog->added;

    size_t size = strlen(failure->why.text) + 1;
    struct backlog_error *error = alloc_zeroed(1, sizeof *error + size);
    memcpy(error->text, failure->why.text, size);
    backlog_add(backlog, (struct fabric_event){.kind = FABRIC_BROKEN,
                                               .unreachable = failure->unreachable,
                                               .bystander = failure->why.code == ERROR_BYSTANDER,
                                               .context = link->context,
                                               .error = error->text});
}

void backlog_withdraw(struct backlog *backlog, const struct link_health *link)
{
    if (!link->broken || link->position < backlog->taken)
        return;
    struct fabric_event *event = event_at(backlog, link->position);
    free(error_of(event));
    *event = withdrawn;
}

void backlog_withdraw_packets(struct backlog *backlog, const void *buffers, size_t size)
{
    for (uint64_t position = backlog->taken; position < backlog->added; position++) {
        struct fabric_event *event = event_at(backlog, position);
        if (event->kind == FABRIC_PACKET && (uintptr_t)event->packet - (uintptr_t)buffers < size)
            *event = withdrawn;
    }
}

void backlog_release(struct backlog *backlog)
{
    while (backlog->shown) {
        struct backlog_error *error = backlog->shown;
        backlog->shown = error->next;
        free(error);
    }
}

unsigned backlog_take(struct backlog *backlog, struct fabric_event *events, unsigned capacity)
{
    unsigned count = 0;
    while (count < capacity && backlog_count(backlog)) {
        const struct fabric_event *event = event_at(backlog, backlog->taken++);
        if (event->kind == FABRIC_BROKEN) {
            if (!event->error)
                continue;
            error_of(event)->next = backlog->shown;
            backlog->shown = error_of(event);
        }
        events[count++] = *event;
    }
    return count;
}

void backlog_free(struct backlog *backlog)
{
    struct fabric_event event;
    while (backlog_take(backlog, &event, 1))
        continue;
    backlog_release(backlog);
    free(backlog->ring);
}
